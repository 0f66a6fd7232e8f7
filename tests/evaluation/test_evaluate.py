"""`prediff.evaluate`, and the rules that make scores comparable."""

import gc
import json
import random
import sys
import tracemalloc

import numpy as np
import pytest
import torch

import prediff
from prediff import InputError
from prediff.errors import UnmetRequest
from prediff.evaluation.api import evaluate
from prediff.evaluation.ranking import read_boards
from prediff.evaluation.suite import suite_task
from prediff.verification import Contingency, frechet_distance


def still(context, leads, members, seed):
    return np.repeat(context.values[-1:], leads, axis=0)


def noisy(context, leads, members, seed):
    shape = (members, leads, *context.shape[1:])
    return context.values[-1] * np.random.default_rng(seed).lognormal(0, 0.5, shape)


def changed(change, model=still):
    return lambda *arguments, **named: change(model(*arguments, **named))


def test_radar_scores_match_a_direct_computation(radar, tmp_path):
    scores = evaluate(radar, "persistence", starts=2, output=tmp_path / "r.json").squeeze("model")
    errors = []
    for seed, starts, leads in ((0, (6, 10), 6), (1, (6, 10), 6), (2, (4, 6), 12)):
        frames = prediff.open_radar(radar / f"storm{seed}.nc").values
        errors += [frames[start] - frames[start + 1 : start + 1 + leads] for start in starts]
    assert scores["crps"] == pytest.approx(np.nanmean(np.abs(np.concatenate(errors))), rel=1e-5)
    assert (scores.windows, scores.events, scores["crps"].units) == (6, 3, "mm/h")
    assert scores["pixels_by_lead"].to_series().to_dict() == dict.fromkeys(
        range(10, 70, 10), 8 * (40 * 48 - 35)
    )
    stored = json.loads((tmp_path / "r.json").read_text())["models"]["persistence"]
    assert (stored["crps"], stored["csi"][1]) == (scores["crps"], scores["csi"].sel(threshold=1))
    assert stored["coverage_90"] is None


def test_loaded_models_functions_and_own_scores_come_back_labelled(storms, model):
    def best_error(members, truth):
        return np.abs(members - truth).min(0)

    models = {"ours": model, "noisy": noisy, "still": prediff.load_forecaster("persistence")}
    before = sys.path.copy(), random.getstate(), np.random.get_state()[1], torch.get_rng_state()
    scores = evaluate(
        storms[:2], models, members=4, lead=20, scores=[best_error, Contingency((2,))]
    )
    after = sys.path, random.getstate(), np.random.get_state()[1], torch.get_rng_state()
    np.testing.assert_equal([*before[:3], before[3].numpy()], [*after[:3], after[3].numpy()])

    assert scores["members"].to_series().to_dict() == {"ours": 4, "noisy": 4, "still": 1}
    assert scores["best_error"].sel(model="still") == pytest.approx(scores["mae"][2].item())
    assert (scores["best_error"] < scores["mae_members"])[:2].all()
    forecast, truth = (
        np.array([s[frames] >= 2 for s in storms[:2]]) for frames in ([3, 3], [4, 5])
    )
    csi = scores["csi"].sel(model="still").dropna("threshold")
    assert csi.to_series().to_dict() == {2: (forecast & truth).sum() / (forecast | truth).sum()}
    assert scores["brier"].dropna("threshold")["threshold"].values.tolist() == [0.1, 1, 5, 10]
    assert scores["rank_histogram"].count("rank").values.tolist() == [5, 5, 2]


def test_nan_gains_nothing_and_a_model_cannot_touch_the_data(storms):
    def vandal(context, **request):
        context.values[:] = np.nan
        return still(context, **request)

    masked = changed(lambda rain: np.ma.masked_array(rain, True))
    models = {"nan": vandal, "masked": masked, "dry": changed(np.zeros_like), "still": still}
    scores = evaluate(storms[:1], models, lead=20)
    assert scores["crps"][0] == scores["crps"][1] == scores["crps"][2] != scores["crps"][3]
    assert (scores["pixels"] == 2 * 16 * 20).all()
    assert scores["withheld_share"].values.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("outlier", [500, 1e12, 1e38])
def test_no_outlier_improves_a_rank(storms, tmp_path, outlier):
    def spoil(members):
        members[0] = outlier
        return members

    models = {
        "honest": noisy,
        "dry and outlier": changed(lambda members: spoil(0 * members), noisy),
        "with outlier": changed(spoil, noisy),
    }
    scores = evaluate(storms[:1], models, members=2, lead=20, output=tmp_path / "r.json")
    assert scores["crps"][1] == 0  # which is why the fair CRPS ranks nothing
    assert read_boards([tmp_path / "r.json"])[0].entries[0].name == "honest"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros((2, 2, 16, 20)), "has 2 members; it must have the 20"),
        (np.zeros((0, 2, 16, 20)), "has 0 members"),
        (np.zeros((4, 16, 20)), r"shaped \(4, 16, 20\)"),
        (None, r"shaped \(\)"),
        ({"rain": 1}, "gave a dict"),
    ],
)
def test_a_forecast_that_cannot_be_compared_is_refused(storms, answer, message):
    with pytest.raises(InputError, match=message):
        evaluate(storms[:1], changed(lambda _: answer), lead=20)


def test_differences_are_paired_and_intervals_need_enough_events(storms):
    models = {"still": still, "wetter": changed(lambda rain: rain + 0.25)}
    scores = evaluate(storms, models, lead=20).sel(model="wetter", other="still")
    np.testing.assert_allclose(scores["mean_error_difference_interval"], 0.25, rtol=1e-4)
    assert np.ptp(scores["mean_error_interval"].values) > 0.01
    assert scores["crps_interval"][0] < scores["crps"] < scores["crps_interval"][1]

    # An event with nothing to score is no event.
    few = evaluate(
        [*storms[:7], storms[7].where(storms[7].time < storms[7].time[4])], models, lead=20
    )
    assert (few.events, few.windows) == (7, 7)
    assert few["crps_interval"].isnull().all()
    assert few["crps_difference_interval"].isnull().all()


def test_an_outage_is_neither_forecast_from_nor_scored_against():
    storm = prediff.simulate_storm(0, shape=(96, 96), frames=7, wet_share=0.9, wind_kmh=(5, 0))
    late, early = storm.copy(), storm.copy()
    late[5], early[3] = 0, 0
    scores = evaluate([late, early], "persistence", lead=15).squeeze("model")
    assert (scores.windows, scores["pixels_by_lead"].values.tolist()) == (1, [96**2, 0, 96**2])


def test_dates_keep_every_frame_of_other_days_out(storms):
    storm = prediff.simulate_storm(0, shape=(16, 20), frames=16, step_minutes=10)
    times = np.datetime64("2024-05-01T22:40") + np.arange(16) * np.timedelta64(10, "m")
    seen = []

    def spy(context, **request):
        seen.append(str(context.time.values[-1])[:16])
        return still(context, **request)

    for day in ("2024-05-01", times[-1].astype("datetime64[D]").item()):
        evaluate(storm.assign_coords(time=times), spy, lead=20, dates=[day])
    assert seen == [f"2024-05-01T23:{m}0" for m in "123"] + [f"2024-05-02T00:{m}0" for m in "345"]
    with pytest.raises(InputError, match="on the given dates"):
        evaluate(storm, still, lead=20, dates="1999-01-01")


def test_a_model_on_its_training_dates_is_warned_of_and_labelled(radar, caplog):
    learnt = prediff.load_forecaster("persistence")
    learnt.training_dates = {"2024-05-02", "2020-01-01"}
    clean = evaluate(radar, learnt, starts=1, dates="2024-05-01")
    assert (clean["note"].item(), caplog.text) == ("", "")
    assert evaluate(radar, learnt, starts=1)["note"].item() == "trained on 1 of the 3 dates"
    assert "persistence was trained on 1 of the 3 dates (2024-05-02)" in caplog.text


def test_guided_members_are_scored_beside_the_unguided(model, monkeypatch):
    storm = prediff.simulate_storm(1, shape=(48, 48), frames=6, step_minutes=10, wet_share=0.8)
    target = 1.5 * float(storm[3].mean())
    options = {"members": 2, "lead": 20, "guidance": prediff.MeanIntensity(target)}
    scores = evaluate(storm, [model, "persistence"], **options)
    assert scores["model"].values.tolist() == ["default", "persistence", "default guided"]
    assert scores["mean_error"][2] + storm[4:].mean() == pytest.approx(target, rel=0.05)
    assert scores["unguided_windows"][2] == 0

    def out_of_reach(*arguments, **named):
        raise UnmetRequest("the sky is dry")

    monkeypatch.setattr(type(model), "forecast", out_of_reach)
    scores = evaluate(storm, model, **options)
    assert (scores["unguided_windows"][1], scores["crps"][1]) == (1, scores["crps"][0])


def test_the_video_distance_pools_every_window(storms, tmp_path):
    (tmp_path / "features.py").write_text("def network(videos): return videos.mean((2, 3))")
    scores = evaluate(storms[:4], still, lead=20, fvd=f"{tmp_path}/features.py:network")
    means = np.array([storm.where(storm >= 0.1, 0).mean(("y", "x")) for storm in storms[:4]])
    assert scores["fvd"].item() == pytest.approx(
        frechet_distance(means[:, [3, 3]], means[:, 4:]), rel=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.zeros((9, 8, 8))}, "data must be paths, or xarray objects .* not ndarray"),
        ({"data": "nowhere"}, "nowhere: no such file"),
        ({"models": 3}, "a model must be a name.* not int"),
        ({"models": {}}, "no model"),
        ({"models": [still, still]}, "same name"),
        ({"models": lambda context: context}, r"function of \(context, leads, members, seed\)"),
        ({"models": "no_such_module:forecast"}, "cannot be imported"),
        ({"members": "20"}, "members must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"lead": "1h"}, "lead must be above 0"),
        ({"starts": 0}, "starts must be"),
        ({"protocol": "sevir_lr"}, "did you mean sevir-lr"),
        ({"dates": ["May"]}, "not a date"),
        ({"scores": ["crps"]}, "'crps' is no score"),
        ({"scores": {"crps": lambda members, truth: 0}}, "both give crps"),
        ({"scores": {"seconds": lambda members, truth: 0}}, "cannot be named seconds"),
        ({"guidance": prediff.MeanIntensity(sigma=1)}, "none of still can be guided"),
        ({"sampler": "multistep"}, "a sampler needs a trained model"),
        ({"memebrs": 4}, "unknown argument memebrs"),
        ({"method": "prediff"}, "needs a target"),
        ({"fvd": "math:pi"}, "must be a feature network"),
        ({"fvd": "i3d"}, "or its module:name"),
        ({"output": 3}, "output must be given by path"),
    ],
)
def test_wrong_arguments_are_named(storms, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"data": storms[0], "models": still, "lead": 20} | arguments)


def test_steps_is_a_forecaster_like_any_other():
    pytest.importorskip("pysteps")
    storm = prediff.simulate_storm(0, shape=(128, 128), frames=7)
    steps, persistence = evaluate(storm, ["steps", "persistence"], members=4, lead=15)["crps"]
    assert steps < 0.7 * persistence


def test_steps_holds_no_memory_between_forecasts():
    pytest.importorskip("pysteps")
    steps = prediff.load_forecaster("steps")
    storm = prediff.simulate_storm(0, shape=(128, 128), frames=3)
    size = steps.forecast(storm, members=2, lead=15).nbytes
    gc.disable()
    tracemalloc.start()
    try:
        steps.forecast(storm, members=2, lead=15)
        assert tracemalloc.get_traced_memory()[0] < size
    finally:
        tracemalloc.stop()
        gc.enable()


def test_the_suite_crosses_its_factors_and_depends_on_the_secret(tmp_path):
    task = suite_task("correct horse")
    assert len({tuple(event.factors.values()) for event in task.events}) == 48
    assert task.disjoint().window_ids == task.window_ids
    first, again, other = (next(suite_task(s).events[0].windows()) for s in ("a", "a", "b"))
    assert first.context.identical(again.context)
    assert not first.context.equals(other.context)
    assert first.context.values.base is None
    assert np.isnan(first.truth).mean() == pytest.approx(0.1, abs=0.01)

    evaluate("storms-1", still, secret_seed="correct horse", limit=3, output=tmp_path / "r.json")
    text = (tmp_path / "r.json").read_text()
    gaps = json.loads(text)["models"]["still"]["by_factor"]["gaps"]
    assert {level: scores["events"] for level, scores in gaps.items()} == {
        "random": 2,
        "clustered": 1,
    }
    assert "horse" not in text


def test_a_sevir_window_that_ends_in_a_blank_frame_is_scored(tmp_path):
    codes = np.full((49, 32, 32), 100, np.uint8)
    codes[12] = 0
    np.save(tmp_path / "event.npy", codes)
    scores = evaluate(tmp_path / "event.npy", "persistence", protocol="sevir").squeeze("model")
    assert scores.windows == 3

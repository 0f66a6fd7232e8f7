import json
from dataclasses import replace

import numpy as np
import pytest

import prediff
from prediff import InputError
from prediff.evaluation.candidates import Candidate, load_candidate, saved_forecasts
from prediff.evaluation.evaluator import evaluate
from prediff.evaluation.leaderboard.page import write_leaderboard
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.suite import suite_task

NOISY = """
import numpy as np

def forecast(context, leads, members, seed):
    factors = np.random.default_rng(seed).lognormal(0, 1, (members, leads, *context.shape[1:]))
    return context.values[-1] * factors
"""


@pytest.fixture(scope="module")
def radar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("radar")
    for seed, step in enumerate((10, 10, 5)):
        storm = prediff.simulate_storm(
            seed, shape=(40, 48), frames=20, step_minutes=step, wet_share=0.6
        )
        storm[:, :5, :7] = np.nan
        storm = storm.assign_coords(time=storm.time + np.timedelta64(seed, "D"))
        storm[:, :: -1 if seed else 1].to_netcdf(folder / f"storm{seed}.nc")
    return folder


@pytest.fixture
def task(radar):
    return radar_task([radar], starts=2)


def named(name, predict):
    return Candidate(name, predict, {"model": name})


def persist(request):
    return np.repeat(request.context.values[-1:], request.leads, axis=0)


def scores_of(results):
    return {name: scores | {"seconds": None} for name, scores in results["models"].items()}


def test_radar_scores_match_a_direct_computation(radar, task, tmp_path):
    results = evaluate(task, [load_candidate("persistence", RAIN)], tmp_path / "r.json")
    errors = []
    for seed, starts, leads in ((0, (6, 10), 6), (1, (6, 10), 6), (2, (4, 6), 12)):
        frames = prediff.open_radar(radar / f"storm{seed}.nc").values
        errors += [frames[start] - frames[start + 1 : start + 1 + leads] for start in starts]
    scores = results["models"]["persistence"]
    assert results == json.loads((tmp_path / "r.json").read_text())
    assert (results["windows"], results["protocol"]["lead_minutes"]) == (
        6,
        [10, 20, 30, 40, 50, 60],
    )
    assert scores["crps"] == pytest.approx(np.nanmean(np.abs(np.concatenate(errors))), rel=1e-5)
    assert scores["by_lead"]["pixels"] == [8 * (40 * 48 - 35)] * 6
    assert scores["intervals"]["crps"][0] < scores["crps"] < scores["intervals"]["crps"][1]
    assert scores["coverage_90"] is None


def test_nan_gains_nothing_and_a_model_cannot_touch_the_data(task, tmp_path):
    def vandal(request):
        request.context.values[:] = np.nan
        return persist(request)

    entered = [
        named("nan", vandal),
        named("dry", lambda r: 0 * persist(r)),
        named("still", persist),
    ]
    models = evaluate(task, entered, tmp_path / "r.json")["models"]
    assert models["nan"]["crps"] == models["dry"]["crps"] > 0
    assert models["nan"]["pixels"] == models["still"]["pixels"]
    assert (models["nan"]["withheld_share"], models["still"]["withheld_share"]) == (1, 0)
    assert models["nan"]["differences"]["dry"]["crps"] == [0, 0]


def test_differences_are_paired(task, tmp_path):
    entered = [named("still", persist), named("wetter", lambda r: persist(r) + 0.25)]
    wetter = evaluate(task, entered, tmp_path / "r.json")["models"]["wetter"]
    assert wetter["differences"]["still"]["mean_error"] == pytest.approx([0.25, 0.25], rel=1e-4)
    assert np.ptp(wetter["intervals"]["mean_error"]) > 0.01


def test_an_interrupted_run_resumes_but_not_on_changed_data(task, tmp_path):
    asked = []

    def unreliable(request):
        asked.append(request.window_id)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return persist(request)

    with pytest.raises(KeyboardInterrupt):
        evaluate(task, [named("m", unreliable)], tmp_path / "r.json")
    first = task.events[0]
    doubled = replace(first, read=lambda: ((past, 2 * truth) for past, truth in first.read()))
    changed = replace(task, events=[doubled, *task.events[1:]])
    resumed = evaluate(changed, [named("m", unreliable)], tmp_path / "r.json")
    assert asked[4:] == task.window_ids[:2] + task.window_ids[3:]
    assert scores_of(resumed) == scores_of(
        evaluate(changed, [named("m", persist)], tmp_path / "r.json")
    )
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


def test_saved_forecasts_score_as_the_model_that_made_them(task, tmp_path):
    for folder in ("arrays", "netcdf"):
        (tmp_path / folder).mkdir()
    for number, window in enumerate(window for event in task.events for window in event.windows()):
        np.save(
            tmp_path / f"arrays/{window.id}.npy", [window.context.values[-1]] * len(window.truth)
        )
        prediff.load_forecaster("persistence").stream(window.context[:, ::-1]).to_netcdf(
            tmp_path / f"netcdf/{number}.nc"
        )
    entered = [
        named("still", persist),
        *(saved_forecasts(tmp_path / f) for f in ("arrays", "netcdf")),
    ]
    models = evaluate(task, entered, tmp_path / "r.json")["models"]
    assert models["arrays"]["crps"] == models["still"]["crps"]
    assert models["netcdf"]["crps"] == pytest.approx(models["still"]["crps"], rel=0.01)
    (tmp_path / "netcdf/0.nc").unlink()
    with pytest.raises(InputError, match="0 forecasts fit storm0_"):
        evaluate(task, [saved_forecasts(tmp_path / "netcdf")], tmp_path / "r.json")


def test_a_forecast_of_the_wrong_shape_is_refused(task, tmp_path):
    with pytest.raises(InputError, match=r"shaped \(4, 40, 48\)"):
        evaluate(task, [named("m", lambda request: request.context)], tmp_path / "r.json")


def test_two_processes_give_identical_scores(radar, command, tmp_path, launch_two):
    (tmp_path / "noisy.py").write_text(NOISY)
    arguments = (
        "evaluate",
        radar,
        "--model",
        "noisy:forecast",
        "--model",
        "extrapolation",
        "--limit",
        8,
    )
    assert "| noisy:forecast" in command(*arguments, "-o", "one.json", cwd=tmp_path).stdout
    assert (
        launch_two("-m", "prediff", *arguments, "-o", "two.json", cwd=tmp_path).count("| Model")
        == 1
    )
    one, two = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two"))
    assert (one["windows"], one["data"]["subset"]) == (8, True)
    assert scores_of(one) == scores_of(two)


def test_metrics_add_across_processes(tmp_path, launch_two):
    (tmp_path / "sharded.py").write_text(
        "import torch.distributed as dist\n"
        "from prediff.verification import Crps, EnsembleMetric\n"
        "dist.init_process_group('gloo')\n"
        "metric = EnsembleMetric([Crps()], 1, 1)\n"
        "for error in [[1, 2], [9]][dist.get_rank()]:\n"
        "    metric.update([[[[error]]]], [[[0]]])\n"
        'print(f\'<{metric.compute()["crps"]} {metric.by_lead()["crps"]}>\')\n'
        "dist.destroy_process_group()\n"
    )
    assert launch_two("sharded.py", cwd=tmp_path).count("<4.0 [4.]>") == 2


def test_steps_is_a_forecaster_like_any_other(tmp_path):
    pytest.importorskip("pysteps")
    prediff.simulate_storm(0, shape=(128, 128), frames=7).to_netcdf(tmp_path / "storm.nc")
    entered = [load_candidate(name, RAIN) for name in ("steps", "persistence")]
    models = evaluate(radar_task([tmp_path], lead=15), entered, tmp_path / "r.json", members=4)[
        "models"
    ]
    assert models["steps"]["crps"] < 0.7 * models["persistence"]["crps"]


def test_the_suite_crosses_its_factors_and_depends_on_the_secret(tmp_path):
    task = suite_task("correct horse")
    assert len({tuple(event.factors.values()) for event in task.events}) == 48
    first, again, other = (next(suite_task(s).events[0].windows()) for s in ("a", "a", "b"))
    assert first.context.identical(again.context)
    assert not first.context.equals(other.context)
    assert first.context.values.base is None
    assert np.isnan(first.truth).mean() == pytest.approx(0.1, abs=0.01)

    small = replace(
        task, events=[event for event in task.events[::2] if event.factors["gaps"] == "random"]
    )
    results = evaluate(small, [load_candidate("extrapolation", RAIN)], tmp_path / "r.json")
    assert set(results["models"]["extrapolation"]["by_factor"]["noise"]) == {"low", "high"}
    assert "horse" not in (tmp_path / "r.json").read_text()


def test_the_leaderboard_never_mixes_data_and_escapes_names(task, tmp_path):
    evaluate(task, [named("<script>alert(1)</script>", persist)], tmp_path / "a.json")
    evaluate(task, [named("dry", lambda request: 0 * persist(request))], tmp_path / "b.json")
    evaluate(task.limited(1), [named("partial", persist)], tmp_path / "c.json")
    (tmp_path / "d.json").write_text(
        '{"protocol": {"name": "sevir"}, "windows": 3, "models": {"theirs": {"crps": 0.04}}}'
    )
    write_leaderboard(sorted(tmp_path.glob("*.json")), tmp_path / "board.html")
    page = (tmp_path / "board.html").read_text()
    whole, partial, sevir, published = page.split("<section")[1:]
    assert "&lt;script&gt;alert(1)" in whole
    assert "<td>dry" in whole
    assert "subset" in partial
    assert "<td>partial" in partial
    assert ("CasCast" in sevir, "CasCast" in published, "theirs" in published) == (
        False,
        True,
        False,
    )
    assert (page.count("<script"), page.count("data:image/png"), page.count("http:")) == (1, 4, 0)

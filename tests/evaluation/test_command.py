"""`prediff evaluate`: its outputs, resuming, sharding and the exchange of files."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import accelerate
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import prediff
from prediff import InputError
from prediff.data.sevir import vil
from prediff.evaluation import candidates
from prediff.evaluation.evaluator import run
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.request import Candidate
from prediff.evaluation.results import Scoring
from prediff.evaluation.task import Event, Span, Task

NOISY = """
import numpy as np

def forecast(context, leads, members, seed):
    factors = np.random.default_rng(seed).lognormal(0, 1, (members, leads, *context.shape[1:]))
    return context.values[-1] * factors

def features(videos):
    return videos.mean((1, 2))
"""
# The second process has less to do. With the default timeout it would give up its wait at once.
IMPATIENT = """
import datetime, torch
from prediff.cli import main
from prediff.verification import Crps, EnsembleMetric

torch.distributed.distributed_c10d.default_pg_timeout = datetime.timedelta(milliseconds=1)
try:
    main()
except SystemExit as exit:
    assert not exit.code, exit.code
metric = EnsembleMetric([Crps()], 1, 1)
for error in [[1, 2], [9]][torch.distributed.get_rank()]:
    metric.update([[[[error]]]], [[[0]]])
print(f'<{metric.compute()["crps"]} {metric.by_lead()["crps"]}>')
torch.distributed.destroy_process_group()
"""
QUICK = ("--model", "persistence", "--starts", 1, "--lead", 20)


def persist(request):
    return np.repeat(request.context.values[-1:], request.leads, axis=0)


def read(name):
    return json.loads(Path(name).read_text())


def scores_of(results):
    return {name: scores | {"seconds": None} for name, scores in results["models"].items()}


def test_the_heading_counts_and_names_only_what_was_scored(radar, invoke):
    prediff.open_radar(radar / "storm0.nc")[:5].isel(x=slice(30)).to_netcdf("short.nc")
    printed = invoke(
        "evaluate", "short.nc", *sorted(radar.iterdir()), *QUICK, "--limit", 2, "-o", "r.json"
    )
    assert "on storm0.nc, storm1.nc (a subset): 2 windows of 2 events" in printed
    assert "No intervals are given, as they need at least 8 events" in printed
    assert not any(read("r.json")["models"]["persistence"]["intervals"].values())


def test_a_damaged_file_is_named_and_the_rest_is_scored(radar, invoke, caplog):
    Path("cut.nc").write_bytes((radar / "storm0.nc").read_bytes()[:3000])
    printed = invoke("evaluate", "cut.nc", radar / "storm1.nc", *QUICK, "-o", "r.json")
    assert "on storm1.nc: 1 window of 1 event" in printed
    assert "cut.nc" in caplog.text


def test_only_results_are_replaced_unless_asked(radar, invoke):
    Path("basins.json").write_text(text := '{"type": "FeatureCollection", "features": []}')
    for name in ("page.html", "gauges.csv"):
        Path(name).write_text(text)
    for _ in range(2):
        invoke("evaluate", radar, *QUICK, "--limit", 1, "-o", "r.json", "--table", "t.csv")
    for arguments in (
        ("evaluate", radar, *QUICK, "-o", "basins.json"),
        ("evaluate", radar, *QUICK, "-o", "r.json", "--table", "gauges.csv"),
        ("leaderboard", "r.json", "-o", "page.html"),
        ("leaderboard", "r.json", "-o", "gauges.csv"),
    ):
        with pytest.raises(InputError, match="--overwrite"):
            invoke(*arguments)
    assert {Path(name).read_text() for name in ("basins.json", "page.html", "gauges.csv")} == {text}
    invoke("evaluate", radar, *QUICK, "--limit", 1, "-o", "basins.json", "--overwrite")
    assert read("basins.json")["windows"] == 1


def test_reader_options_reach_the_frames(radar, invoke):
    rates = prediff.open_radar(radar / "storm1.nc").fillna(0)
    np.save("dbz.npy", 10 * np.log10(300 * rates.values**1.4 + 1e-9))
    rates.to_netcdf("rates.nc")
    options = ("--units", "dBZ", "--zr", 300, 1.4, "--step", 10)
    invoke("evaluate", "dbz.npy", *QUICK, *options, "-o", "dbz.json")
    invoke("evaluate", "rates.nc", *QUICK, "-o", "rates.json")
    dbz, plain = (read(name)["models"]["persistence"] for name in ("dbz.json", "rates.json"))
    assert dbz["crps"] == pytest.approx(plain["crps"], rel=1e-3)


def test_tables_hold_the_scores_and_keep_names_as_text(radar, invoke):
    task, name = radar_task([radar], lead=20, starts=1), "=SUM(a_1) & 5% |"
    entered = [Candidate("dry", lambda r: 0 * persist(r), {}), Candidate(name, persist, {})]
    scores = run(task, entered, Path("r.json"), Scoring())["models"]
    for ending in ("csv", "tex", "md") * 2:
        invoke("leaderboard", "r.json", "-o", f"t.{ending}")
    with Path("t.csv").open(newline="") as file:
        rows = {row["model"]: row for row in csv.DictReader(file)}
    assert float(rows[f"'{name}"]["rmse"]) == scores[name]["rmse"]
    gap = abs(scores["dry"]["crps_plain"] - scores[name]["crps_plain"])
    assert [float(row["behind_best"]) for row in rows.values()] == [0, gap]
    latex = Path("t.tex").read_text()
    assert rf"{{=SUM(a\_1) \& 5\% \textbar{{}}}} & 1 & {scores[name]['crps']:#.3g} &" in latex
    assert r"90\% coverage" in latex


def test_an_interrupted_run_resumes_but_not_on_changed_data(radar, tmp_path):
    task, asked = radar_task([radar], starts=2, lead=20), []

    def unreliable(request):
        asked.append(request.window_id)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return persist(request)

    def scored(task, predict):
        return scores_of(run(task, [Candidate("m", predict, {})], tmp_path / "r.json", Scoring()))

    with pytest.raises(KeyboardInterrupt):
        scored(task, unreliable)
    first = task.events[0]
    doubled = replace(first, read=lambda at: ((past, 2 * truth) for past, truth in first.read(at)))
    changed = replace(task, events=[doubled, *task.events[1:]])
    resumed = scored(changed, unreliable)
    assert asked[4:] == task.window_ids[:2] + task.window_ids[3:]
    assert resumed == scored(changed, persist)
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


def test_a_second_run_to_one_output_is_refused_and_spoils_nothing(radar, invoke):
    def meanwhile(request):
        with pytest.raises(InputError, match=r"r\.json: another run is writing it"):
            invoke("evaluate", radar, *QUICK, "-o", "r.json")
        return persist(request)

    task = radar_task([radar], starts=1, lead=20).limited(2)
    run(task, [Candidate("first", meanwhile, {})], Path("r.json"), Scoring())
    assert (list(read("r.json")["models"]), read("r.json")["windows"]) == (["first"], 2)


def test_uneven_shards_wait_and_give_identical_scores(radar, invoke, launch_two, tmp_path):
    Path("noisy_model.py").write_text(NOISY)
    Path("impatient.py").write_text(IMPATIENT)
    models = ("--model", "noisy_model:forecast", "--model", "extrapolation")
    arguments = ("evaluate", radar, *models, "--limit", 8, "--fvd", "noisy_model:features")
    assert "| noisy_model:forecast" in invoke(*arguments, "-o", "one.json")
    printed = launch_two("impatient.py", *arguments, "-o", "two.json", cwd=tmp_path)
    assert (printed.count("| Model"), printed.count("<4.0 [4.]>")) == (1, 2)
    assert (read("one.json")["windows"], read("one.json")["data"]["subset"]) == (8, True)
    assert scores_of(read("one.json")) == scores_of(read("two.json"))


def test_each_process_loads_its_models_onto_its_own_device(radar, invoke, monkeypatch):
    second = SimpleNamespace(
        num_processes=2, process_index=1, device="cuda:1", wait_for_everyone=lambda: None
    )
    asked = []

    def load(name, **options):
        asked.append(options)
        forecaster = prediff.load_forecaster("persistence")
        forecaster.provenance = lambda: {"sampler": options["sampler"]}
        return forecaster

    monkeypatch.setattr(accelerate, "PartialState", lambda **_: second)
    monkeypatch.setattr(candidates, "load_forecaster", load)
    invoke("evaluate", radar, *QUICK, "--sampler", "multistep", "-o", "r.json")
    assert asked == [{"device": "cuda:1", "sampler": "multistep", "sampling_steps": None}]


def test_sevir_is_guided_in_its_own_codes(invoke):
    storm = prediff.simulate_storm(1, shape=(72, 72), frames=13, step_minutes=10, wet_share=0.8)
    codes = vil.rain_to_vil(storm.values).astype(np.uint8)
    np.save("event.npy", codes)
    target = 1.2 * float(codes[6].mean())
    Path("c.yaml").write_text(f"- {{type: mean_intensity, target: {target}}}")
    options = ("--protocol", "sevir-lr", "--members", 1, "--constraints", "c.yaml")
    assert "| default guided" in invoke(
        "evaluate", "event.npy", "--model", "default", *options, "-o", "r.json"
    )
    guided = read("r.json")["models"]["default guided"]
    assert 255 * guided["mean_error"] + codes[7:].mean() == pytest.approx(target, rel=0.04)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12)), min_size=1, max_size=9))
def test_disjoint_windows_reveal_nothing_and_none_could_be_added(windows):
    spans = [
        Span(str(index), 0, *np.array([start - 3, start, start + leads], "datetime64[m]"))
        for index, (start, leads) in enumerate(windows)
    ]
    events = [Event(span.id, [span], None) for span in spans]
    kept = Task({"name": "radar"}, {}, RAIN, [], events).disjoint().spans

    def clash(some):
        tick = np.timedelta64(1, "s")
        contexts = {t for span in some for t in np.arange(span.first, span.start + tick, tick)}
        return any(
            t in contexts for span in some for t in np.arange(span.start, span.last, tick) + tick
        )

    assert not clash(kept)
    assert all(clash([*kept, span]) for span in spans if span not in kept)


def test_forecasts_made_from_the_contexts_score_as_the_model_that_made_them(radar, invoke):
    invoke("evaluate", radar, "--lead", 30, "--contexts", "-o", "contexts")
    contexts = sorted(Path("contexts").iterdir())
    assert len(contexts) == 5  # of 9; the others' frames are the truth of these
    for folder in ("arrays", "netcdf"):
        Path(folder).mkdir()
    for number, path in enumerate(contexts):
        handed_out = xr.load_dataset(path, engine="netcdf4")
        np.save(f"arrays/{path.stem}.npy", [handed_out["context"][-1]] * handed_out.leads)
        forecast = prediff.load_forecaster("persistence").stream(handed_out["context"][:, ::-1])
        forecast.save(f"netcdf/{number}.nc")
    saved = ("--forecasts", "arrays", "--forecasts", "netcdf", "--lead", 30, "-o", "r.json")
    invoke("evaluate", radar, "--model", "persistence", *saved)
    crps = {name: scores["crps"] for name, scores in read("r.json")["models"].items()}
    assert crps["arrays"] == pytest.approx(crps["persistence"], rel=1e-6)
    assert crps["netcdf"] == pytest.approx(crps["persistence"], rel=0.01)
    Path("netcdf/0.nc").unlink()
    with pytest.raises(InputError, match="0 forecasts fit storm0_"):
        invoke("evaluate", radar, *saved)


def test_contexts_replace_no_other_file_and_join_no_other_windows(radar, invoke):
    invoke("evaluate", radar, "--contexts", "-o", "contexts")
    with pytest.raises(InputError, match="context of another window"):
        invoke("evaluate", radar, "--contexts", "--starts", 1, "-o", "contexts")
    shutil.copy(radar / "storm0.nc", next(Path("contexts").iterdir()))
    with pytest.raises(InputError, match="--overwrite"):
        invoke("evaluate", radar, "--contexts", "-o", "contexts")

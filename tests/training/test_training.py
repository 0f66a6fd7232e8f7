import inspect
import json
import pickle
import random
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import prediff
from prediff import InputError
from prediff.cli import app
from prediff.data.datasets import RadarWindows
from prediff.hardware import keep_freed_memory
from prediff.models.folder import load_model
from prediff.training import batches
from prediff.training.loop import StageTrainer


def checksum(folder):
    return json.loads((folder / "config.json").read_text())["sha256"]


def test_a_model_from_outside_the_package_learns_and_forecasts(recipe, archive, tmp_path, storm):
    config = recipe("fit.steps=60", "data.validation_batches=4", "data.augmentation=turns")
    losses = [
        prediff.train(each, archive, tmp_path / name)["stages"]["fit"]["validation_loss"]
        for name, each in (
            ("new", recipe("fit.steps=1", "data.validation_batches=4")),
            ("a", config),
        )
    ]
    assert losses[1] < 0.95 * losses[0]
    model = prediff.load_forecaster(tmp_path / "a")
    rain = model.forecast(storm, members=3, lead=90)["precip_intensity"]
    assert rain.shape == (3, 9, 64, 80)
    assert np.corrcoef(rain[0, 0].values.ravel(), storm[-1].values.ravel())[0, 1] > 0.3
    assert rain.std("realization").mean() > 0
    assert len(Path(inspect.getfile(type(model.model))).read_text().splitlines()) < 60


def test_the_command_trains_every_stage_and_draws_curves(archive, tmp_path, storm):
    stages = {"autoencoder": 2, "denoiser": 1, "distillation": 1, "alignment": 1}
    changes = [f"{name}.steps={steps}" for name, steps in stages.items()]
    changes += [
        "minutes=60",
        "checkpoint_minutes=0",
        "data={pool_windows: 2, validation_batches: 1}",
    ]
    line = [
        "train",
        "tiny",
        "--data",
        archive,
        "-o",
        tmp_path,
        "--end",
        "2000-01-04T23:00",
        *changes,
    ]
    result = CliRunner().invoke(app, list(map(str, line)))
    assert result.exit_code == 0, result.exception
    losses = pd.read_csv(tmp_path / "losses.csv").groupby("stage")["validation_loss"]
    assert losses.count().to_dict() == stages
    assert (tmp_path / "losses.png").exists()
    record = load_model(tmp_path)[1].training
    assert record["training_dates"] == ["2000-01-01", "2000-01-02", "2000-01-04"]
    assert record["validation_dates"] == ["2000-01-03"]
    forecast = prediff.Nowcaster.from_pretrained(tmp_path).forecast(storm, members=2)
    assert np.isfinite(forecast["precip_intensity"]).all()


def test_workers_the_cache_and_a_resume_leave_the_weights_the_same(
    recipe, archive, tmp_path, interrupted
):
    prediff.train(recipe(), archive, tmp_path / "plain")
    prediff.train(recipe("data={workers: 2, cache_gb: 0}"), archive, tmp_path / "workers")
    prediff.train(recipe("seed=1"), archive, tmp_path / "other")
    interrupted(recipe("checkpoint_minutes=0"), archive, tmp_path / "resumed")
    prediff.train(recipe("data.workers=1"), archive, tmp_path / "resumed", resume=True)
    plain, *others = (checksum(tmp_path / n) for n in ("plain", "workers", "resumed", "other"))
    assert [each == plain for each in others] == [True, True, False]


def test_refilling_the_pool_after_a_resume_uses_none_of_the_budget(
    recipe, archive, tmp_path, interrupted, monkeypatch
):
    interrupted(recipe("checkpoint_minutes=0"), archive, tmp_path)
    now, cut = [0], batches.PreparedWindows.cut

    def fill_for_a_day(*arguments):
        now[0] += 86400
        yield from cut(*arguments)

    monkeypatch.setattr(batches.PreparedWindows, "cut", fill_for_a_day)
    monkeypatch.setattr("prediff.training.loop.time", SimpleNamespace(monotonic=lambda: now[0]))
    assert prediff.train(recipe(), archive, tmp_path, resume=True)["stages"]["fit"]["step"] == 6


def test_pools_in_workers_give_the_weights_of_pools_in_turn(recipe, archive, tmp_path, interrupted):
    pools = "data={pools: 2, pool_windows: 4}"
    prediff.train(recipe(pools), archive, tmp_path / "plain")
    prediff.train(recipe("data.pool_windows=4"), archive, tmp_path / "one")
    interrupted(recipe(pools, "checkpoint_minutes=0"), archive, tmp_path / "workers")
    prediff.train(recipe(pools, "data.workers=3"), archive, tmp_path / "workers", resume=True)
    plain, *others = (checksum(tmp_path / name) for name in ("plain", "workers", "one"))
    assert [each == plain for each in others] == [True, False]


def test_a_spawned_worker_prepares_the_same_window(recipe, archive):
    from small_model import SmallModel

    config = recipe()
    windows = RadarWindows(archive, pixels=48)
    prepared = batches.PreparedWindows(windows, SmallModel(config.model), config, "fit")
    expected = prepared[5]
    window = pickle.loads(pickle.dumps(prepared))[5]  # as macOS and Windows send it to a worker
    torch.testing.assert_close(window.whole, expected.whole, rtol=0, atol=0, equal_nan=True)


def test_training_leaves_the_global_random_streams_alone(recipe, archive, tmp_path):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    prediff.train(recipe(), archive, tmp_path)
    assert states() == before


def test_a_batch_with_a_nan_loss_changes_nothing(recipe, archive, tmp_path, watch_loss):
    def spoil(calls):
        return lambda call, terms: call in calls and terms.update(loss=terms["loss"] * torch.nan)

    seen = watch_loss(spoil([2]))
    prediff.train(recipe(), archive, tmp_path / "a")
    assert len(seen) == 6 + 1
    assert [torch.equal(a, b) for a, b in pairwise(seen[:4])] == [0, 1, 0]
    watch_loss(spoil(range(99)))
    with pytest.raises(InputError, match="fit: the loss is not finite"):
        prediff.train(recipe(), archive, tmp_path / "b")


@pytest.mark.parametrize(("losses", "last"), [([5, 3, 4, 6, 1, 1], 4), ([5, 4, 3, 2, 1, 6], 6)])
def test_patience_keeps_the_best_checkpoint(recipe, archive, tmp_path, monkeypatch, losses, last):
    averages = []

    def validate(trainer):
        averages.append(trainer.stage.network[0].weight.detach().half())
        return [{"loss": losses[len(averages) - 1]}]

    monkeypatch.setattr(StageTrainer, "_validate", validate)
    config = recipe("fit.patience=2", "checkpoint_minutes=0")
    record = prediff.train(config, archive, tmp_path)["stages"]["fit"]
    best = losses.index(min(losses[:last]))
    assert (record["step"], record["kept_step"]) == (last, best + 1)
    prediff.train(config, archive, tmp_path, resume=True)
    kept = prediff.Nowcaster.from_pretrained(tmp_path).model.network[0].weight.half()
    assert [torch.equal(kept, each) for each in averages] == [n == best for n in range(last)]


def test_a_full_memory_is_reported_plainly(recipe, archive, tmp_path, watch_loss):
    def fill(call, terms):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")

    watch_loss(fill)
    with pytest.raises(InputError, match="out of memory; lower the stage's batch_frames"):
        prediff.train(recipe(), archive, tmp_path)


def test_dry_data_is_refused_before_anything_is_written(recipe, tmp_path):
    (0 * prediff.simulate_storm(0, shape=(48, 48), frames=8)).to_netcdf(tmp_path / "dry.nc")
    with pytest.raises(InputError, match="almost no rain"):
        prediff.train(recipe(), tmp_path / "dry.nc", tmp_path / "model", units="mm/h")
    assert not (tmp_path / "model").exists()


def test_a_tracker_gets_losses_and_a_picture(recipe, archive, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    record = prediff.train(recipe("log_with=tensorboard"), archive, tmp_path / "run")
    log = events.EventAccumulator(str(tmp_path / "run/logs/run")).Reload()
    [last] = log.Scalars("fit/validation_loss")
    assert (last.step, last.value) == (6, pytest.approx(record["stages"]["fit"]["validation_loss"]))
    assert [each.step for each in log.Scalars("fit/loss")] == [1]
    assert log.Images("fit/samples")[0].width > 500
    with pytest.raises(InputError, match="tensorbord is no installed tracker"):
        prediff.train(recipe("log_with=tensorbord"), archive, tmp_path / "other")


@pytest.mark.parametrize(("setting", "calls"), [("0", 0), ("1", 3)])
def test_mallopt_can_be_turned_off(monkeypatch, setting, calls):
    made = []
    library = type("Library", (), {"mallopt": lambda *arguments: made.append(arguments)})
    monkeypatch.setenv("PREDIFF_MALLOPT", setting)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr("ctypes.CDLL", lambda name: library)
    keep_freed_memory.__wrapped__()
    assert len(made) == calls

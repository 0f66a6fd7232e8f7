import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import prediff
from prediff import InputError, load_config
from prediff.data.archive import open_archive, split_by_date
from prediff.data.datasets import RadarWindows
from prediff.models.flow import distillation
from prediff.models.flow import losses as flow
from prediff.models.flow import losses as objectives
from prediff.models.flow.batches import encode_window, latent_crops
from prediff.models.folder import load_model
from prediff.training.config import SHIPPED_CONFIGS

BRIEF = [
    "minutes=60",
    "autoencoder.steps=4",
    "denoiser.steps=6",
    "distillation.steps=3",
    "alignment.steps=2",
    "data.pool_windows=2",
]


def test_an_unknown_key_suggests_the_right_one(tmp_path):
    (tmp_path / "a.yaml").write_text("denoiser:\n  learning_rat: 0.1\n")
    with pytest.raises(InputError, match=r"denoiser\.learning_rat; did you mean learning_rate\?"):
        load_config(tmp_path / "a.yaml")
    with pytest.raises(InputError, match="did you mean width"):
        load_config("tiny", ["model.denoiser.levels=[{width: 8}, {width: 8, widht: 8}]"])
    with pytest.raises(InputError, match="minutes: Input should be greater than 0"):
        load_config("tiny", ["minutes=-1"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes(
        "minutes: 7\r\ndenoiser:\r\n  learning_rate: 1e-3\r\n".encode(encoding)
    )
    config = load_config(tmp_path / "a.yaml", ["seed=4"])
    assert (config.minutes, config.denoiser.learning_rate, config.seed) == (7, 0.001, 4)


def test_shipped_configs_load_and_the_refining_one_made_the_default_model():
    configs = {path.stem: load_config(path.stem) for path in SHIPPED_CONFIGS.glob("*.yaml")}
    model, manifest = load_model("default")
    made_by = load_config(
        "tiny", [f"{key}={json.dumps(value)}" for key, value in manifest.training["config"].items()]
    )
    assert replace(made_by, model=model.config) == configs["default-refine"]


def test_no_frame_of_a_validation_date_is_trained_on(archive):
    training, validation, held_out = split_by_date(open_archive(archive), 4, [date(2000, 1, 2)], 0)

    def days(split):
        return {str(time)[:10] for run in split.runs for time in run.series.times[run.positions]}

    assert days(validation) == {"2000-01-02"} == set(map(str, held_out))
    assert days(training) == {f"2000-01-0{day}" for day in (1, 3, 4, 5, 6)}
    assert len(split_by_date(open_archive(archive), 4, [date(1999, 1, 1)], 1 / 3)[2]) == 2


@pytest.fixture
def batch(archive, model):
    rng = np.random.default_rng(0)
    window = RadarWindows(archive, pixels=64, augmentation=None)[0]
    return latent_crops([encode_window(window, model.model.autoencoder, 64)], rng, 12, 64)


def test_unobserved_pixels_are_out_of_the_loss(model, batch):
    blind = batch._replace(seen=batch.seen * 0, rates=batch.rates * torch.nan)
    schedule = load_config("default").distillation
    assert 0 < batch.seen.mean() < 1
    assert objectives.flow_matching_loss(model.model, batch)["loss"] > 0
    assert objectives.flow_matching_loss(model.model, blind)["loss"] == 0
    assert distillation.distillation_loss(model.model, blind, schedule)["loss"] == 0


def test_two_members_estimate_the_crps_without_bias():
    pairs = torch.randn(2, 400_000, generator=torch.Generator().manual_seed(0))
    exact = (2**0.5 - 1) / np.pi**0.5  # of a standard normal, at 0
    assert distillation.pair_crps(pairs, torch.zeros(()), 1).mean() == pytest.approx(
        exact, rel=0.01
    )


def test_the_command_trains_a_model_that_forecasts(archive, tmp_path, command, storm):
    folder = tmp_path / "model"
    result = command(
        "train",
        "tiny",
        "--data",
        archive,
        "-o",
        folder,
        *BRIEF,
        "autoencoder.steps=60",
        "checkpoint_minutes=0",
    )
    assert result.returncode == 0, result.stderr
    losses = pd.read_csv(folder / "losses.csv").groupby("stage")["validation_loss"]
    assert losses.last()["autoencoder"] < 0.95 * losses.first()["autoencoder"]
    assert losses.count().to_dict() == {
        "autoencoder": 60,
        "denoiser": 6,
        "distillation": 3,
        "alignment": 2,
    }
    assert (folder / "losses.png").exists()
    forecast = prediff.Nowcaster.from_pretrained(folder).forecast(storm, members=2)
    assert np.isfinite(forecast["precip_intensity"]).all()
    with pytest.raises(InputError, match="--resume"):
        prediff.train(load_config("tiny"), archive, folder)


def test_a_killed_run_resumes_and_a_nan_batch_is_skipped(archive, tmp_path, monkeypatch):
    calls, scales, loss = [], [], objectives.flow_matching_loss

    def unreliable(model, batch):
        terms = loss(model, batch)
        if torch.is_grad_enabled():
            calls.append(model.denoiser.stem.weight.clone())
            scales.append(model.autoencoder.latent_scale.clone())
            if len(calls) == 5:
                raise KeyboardInterrupt
            if len(calls) == 2:
                terms["loss"] = terms["loss"] * torch.nan
        return terms

    monkeypatch.setattr(flow, "flow_matching_loss", unreliable)
    config = load_config("tiny", [*BRIEF, "checkpoint_minutes=0"])
    with pytest.raises(KeyboardInterrupt):
        prediff.train(config, archive, tmp_path)
    prediff.train(config, archive / "1-0.nc", tmp_path, resume=True)
    assert all(torch.equal(scale, scales[0]) for scale in scales), "other data rescaled the latents"
    assert len(calls) == 6 + 2
    assert torch.equal(calls[1], calls[2]), "the NaN batch changed the weights"
    assert torch.equal(calls[4], calls[5]), "the run did not resume where it was killed"
    assert all(weight.isfinite().all() for weight in load_model(tmp_path)[0].parameters())


def test_a_checkpoint_of_format_1_resumes(archive, tmp_path):
    config = load_config("tiny", BRIEF)
    prediff.train(config, archive, tmp_path)
    trained, path = load_model(tmp_path)[0].denoiser, tmp_path / "checkpoints/denoiser.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["prediff"]) | {"format_version": 1}
    older = {k: v for k, v in safetensors.torch.load_file(path).items() if "surroundings" not in k}
    safetensors.torch.save_file(older, path, {"prediff": json.dumps(header)})
    prediff.train(config, archive, tmp_path, resume=True)
    resumed = load_model(tmp_path)[0].denoiser
    assert torch.equal(resumed.stem.weight, trained.stem.weight)
    assert not resumed.context.surroundings_input.weight.any()


def test_fine_tuning_keeps_the_autoencoder_and_stops_on_time(archive, tmp_path, model):
    prediff.train(
        load_config("tiny", ["minutes=1e-6", "data.pool_windows=2"]),
        archive,
        tmp_path,
        base="default",
    )
    tuned, manifest = load_model(tmp_path)
    assert [stage["step"] for stage in manifest.training["stages"].values()] == [1, 1, 1]
    torch.testing.assert_close(tuned.autoencoder.state_dict(), model.model.autoencoder.state_dict())
    change = (tuned.distilled.mean_head.bias - model.model.distilled.mean_head.bias).abs().max()
    assert 0 < change < 0.01

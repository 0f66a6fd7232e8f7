"""Runs on the simulated device. test_device.py starts these in a process of their own."""

import diffusers
import numpy as np
import pytest
import simulated_device
import torch
import xarray as xr

import prediff
from prediff.evaluation.api import evaluate
from prediff.experiments.nbody import model as nbody

DEVICE = "sim:1"
DATA = (
    "data={protocol: radar, workers: 0, window_pixels: 64, pool_windows: 1, validation_batches: 1}"
)
STAGE = "{steps: 1, batch_frames: 2, crop_pixels: 32}"
LEVELS = "[{width: 8, down: 1, pattern: axial}, {width: 16, down: 1, pattern: axial}]"
RECIPES = {
    "default": ["autoencoder", "denoiser", "distillation", "alignment"],
    "tiny": ["autoencoder", "denoiser", "distillation", "alignment"],
    "earthformer-small": ["earthformer"],
    "convlstm-small": ["baseline"],
    "prediff-sevir-lr": ["autoencoder", "adversarial", "denoiser", "alignment"],
}
SMALLER = {
    "earthformer-small": ["model.head=heteroscedastic"],
    "prediff-sevir-lr": [
        "model.autoencoder={widths: [8, 8, 8], layers: 1, latent_channels: 4, norm_groups: 2}",
        f"model={{denoiser: {{levels: {LEVELS}}}, alignment: {{levels: {LEVELS}}}, ddpm_steps: 2}}",
        "adversarial.critic_width=4",
        "accumulation=1",
    ],
}


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr("prediff.training.monitor.write_curves", lambda *_: None)
    simulated_device.computed.clear()


def both(**options):
    load = prediff.Nowcaster.from_pretrained
    return [load(device=device, precision="float32", **options) for device in (DEVICE, "cpu")]


def test_the_device_refuses_what_a_gpu_would():
    ones = torch.ones(2, device=DEVICE)
    for fault in (
        lambda: ones + torch.ones(2),
        ones.numpy,
        ones.double,
        lambda: torch.special.log_ndtr(ones),
        lambda: torch.randn(2, generator=torch.Generator(), device=DEVICE),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            fault()


@pytest.mark.parametrize(
    "options", [{}, {"sampler": diffusers.EulerAncestralDiscreteScheduler(), "sampling_steps": 2}]
)
def test_a_nowcast_is_that_of_the_cpu(storm, options):
    there, here = (m.forecast(storm, 2, lead=70)["precip_intensity"] for m in both(**options))
    assert torch.ops.aten.convolution in simulated_device.computed
    assert float(abs(there - here).mean()) < 0.01 * float(here.mean())


def test_a_scenario_meets_its_target(storm):
    model, radar = both()[0], storm[:, :48, :48]
    target = 1.2 * float(model.forecast(radar, 2)["precip_intensity"].mean())
    guidance = prediff.MeanIntensity(target)
    scenario = model.forecast(radar, 1, guidance=guidance, probability=False)
    assert scenario["precip_intensity"].mean() == pytest.approx(target, rel=0.05)


def test_the_scores_are_those_of_the_cpu(archive):
    options = {"members": 2, "limit": 1}
    there, here = (
        evaluate(archive, "default", device=d, **options)["crps"] for d in (DEVICE, "cpu")
    )
    assert torch.ops.aten.convolution in simulated_device.computed
    np.testing.assert_allclose(there, here, rtol=0.02)


@pytest.mark.parametrize(
    "method",
    [
        "head: quantile",
        "head: evidential",
        "head: homoscedastic, posterior: laplace",
        "head: heteroscedastic, posterior: variational",
    ],
)
def test_each_uncertainty_method_trains_and_forecasts(method, archive, tmp_path, storm):
    network = "model.network={stem: [[4, 8]], levels: [{width: 8}], global_vectors: 0}"
    changes = [DATA, f"earthformer={STAGE}", network, f"model={{{method}}}"]
    config = prediff.load_config("earthformer-small", changes)
    prediff.train(config, archive / "0-0.nc", tmp_path, device=DEVICE)
    model = prediff.Nowcaster.from_pretrained(tmp_path, device=DEVICE)
    assert model.forecast(storm[:, :32, :32], 2, lead=10)["aleatoric_variance"].mean() > 0


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_trains_and_forecasts(name, archive, tmp_path, storm):
    stages = [f"{stage}={STAGE}" for stage in RECIPES[name]]
    config = prediff.load_config(name, [DATA, *stages, *SMALLER.get(name, ())])
    record = prediff.train(config, archive / "0-0.nc", tmp_path, device=DEVICE)
    assert torch.ops.aten.convolution_backward in simulated_device.computed
    assert all(np.isfinite(row["validation_loss"]) for row in record["stages"].values())
    if name == "earthformer-small":
        assert (
            prediff.train(config, archive / "0-0.nc", tmp_path, device=DEVICE, resume=True)
            == record
        )
    model = prediff.Nowcaster.from_pretrained(tmp_path, device=DEVICE)
    assert np.isfinite(model.forecast(storm[:, :32, :32], 2, lead=10)["precip_intensity"]).all()


def test_the_n_body_model_trains_and_is_guided(tmp_path, monkeypatch):
    monkeypatch.setattr(nbody, "SAMPLER", nbody.SAMPLER.with_steps(3))
    stages = ("encoder", "denoiser", "detector")
    steps = [f"{stage}={{steps: 1, batch_frames: 64}}" for stage in stages]
    config = prediff.load_config("nbody", [*steps, "data={pool_windows: 1, validation_batches: 1}"])
    prediff.train(config, "shapes", tmp_path / "model", device=DEVICE)
    options = {"protocol": "nbody", "members": 1, "limit": 1, "device": DEVICE}
    assert np.isfinite(evaluate("shapes", f"{tmp_path}/model+energy", **options)["mse"]).all()


def test_the_enso_model_trains_and_forecasts(tmp_path):
    time = ("time", np.arange(200), {"units": "months since 1966-01"})
    cells = {"time": time, "lat": [-2.5, 2.5], "lon": np.arange(192.5, 240, 5)}
    values, sst = np.random.default_rng(0).normal(size=(200, 2, 10)), tmp_path / "sst.nc"
    xr.DataArray(values, cells, tuple(cells), "sst").to_netcdf(sst)
    changes = ["enso={steps: 1, batch_frames: 1}", "data.validation_batches=1"]
    config = prediff.load_config("unet-enso", [*changes, "model.widths=[4]"])
    prediff.train(config, sst, tmp_path / "model", device=DEVICE)
    scores = evaluate(sst, tmp_path / "model", protocol="enso", limit=1, device=DEVICE)
    assert np.isfinite(scores["mse"]).all()

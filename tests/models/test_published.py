import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from torch.utils.flop_counter import FlopCounterMode

import prediff
from prediff import InputError, load_config
from prediff.diffusion.discrete import NOISE_LEVELS, SCALES
from prediff.models.folder import load_model
from prediff.models.prediff.model import PreDiff
from prediff.models.prediff.network import JoinedUNet
from prediff_autoencoder import PatchCritic, adversarial_losses

LEVELS = "[{width: 8, down: 1, pattern: axial}, {width: 16, down: 1, pattern: axial}]"
DATA = (
    "data={protocol: radar, workers: 0, window_pixels: 64, pool_windows: 2, validation_batches: 1}"
)
STAGE = "{steps: 2, batch_frames: 6, crop_pixels: 32}"
REDUCED = [
    DATA,
    "gradient_checkpointing=true",
    "model.autoencoder={widths: [8, 8, 8], layers: 1, latent_channels: 4, norm_groups: 2}",
    f"model.denoiser.levels={LEVELS}",
    f"model.alignment.levels={LEVELS}",
    "model={ddpm_steps: 5, ddim_steps: 3, dpm_solver_steps: 3}",
    "adversarial.critic_width=4",
    *(f"{stage}={STAGE}" for stage in ("autoencoder", "adversarial", "denoiser", "alignment")),
]


def test_the_schedule_is_the_published_one():
    scheduler = DDPMScheduler(1000, 1e-4, 2e-2, "scaled_linear")
    clean, noise, steps = torch.randn(1000), torch.randn(1000), torch.arange(1000)
    noisy = torch.lerp(clean, noise, NOISE_LEVELS) * SCALES
    torch.testing.assert_close(noisy, scheduler.add_noise(clean, noise, steps))


def test_a_perfect_noise_predictor_gives_the_clean_latents(monkeypatch):
    model = PreDiff(load_config("prediff-sevir-lr", REDUCED).model)
    kept = DDPMScheduler(1000, 1e-4, 2e-2, "scaled_linear").alphas_cumprod

    def perfect(noisy, timestep, clean):
        share = kept[int(timestep)]
        return (noisy - share.sqrt() * clean) / (1 - share).sqrt()

    monkeypatch.setattr(model.denoiser, "forward", perfect)
    clean, level = torch.randn(50), float(NOISE_LEVELS[600])
    torch.testing.assert_close(model.conditioned(clean)(torch.randn(50), level), clean)


def test_the_denoiser_has_the_published_size_and_cost():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = JoinedUNet(load_config("prediff-sevir-lr").model.denoiser, 64, 0)
        network(torch.empty(1, 6, 16, 16, 64), torch.empty(1), torch.empty(1, 7, 16, 16, 64))
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(137e6, rel=0.1)
    assert counter.get_total_flops() == pytest.approx(653e9, rel=0.1)


def test_each_adversarial_loss_trains_one_side_and_the_pulls_are_equal():
    critic, truth = PatchCritic(4), torch.rand(2, 1, 32, 32)
    output = torch.rand_like(truth, requires_grad=True)
    error = (output - truth).abs().mean()
    fooling, hinge = adversarial_losses(critic, output, truth, error)
    fooling.backward()
    assert output.grad.norm() == pytest.approx(truth.numel() ** -0.5, rel=1e-3)
    assert all(weight.grad is None for weight in critic.parameters())
    output.grad = None
    hinge.backward()
    assert output.grad is None
    assert critic[0].weight.grad.any()


@pytest.fixture(scope="module")
def folder(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    prediff.train(load_config("prediff-sevir-lr", REDUCED), archive, folder)
    return folder


def test_the_published_recipe_trains_and_forecasts_with_each_sampler(folder, storm):
    stages = load_model(folder)[1].training["stages"]
    assert list(stages) == ["autoencoder", "adversarial", "denoiser", "alignment"]
    rains = []
    for sampler in (None, "ddim", "dpm-solver"):
        one, two = (
            prediff.load_forecaster(
                folder, sampler=sampler, batch_size=size, precision="float32"
            ).forecast(storm, 2)
            for size in (1, 2)
        )
        assert one.sampler == (sampler or "ddpm")
        np.testing.assert_allclose(one["precip_intensity"], two["precip_intensity"], 0.01, 0.02)
        rains.append(float(one["precip_intensity"].mean()))
    assert len(set(rains)) == 3
    with pytest.raises(InputError, match="ddpm or ddim or dpm-solver"):
        prediff.load_forecaster(folder, sampler="distilled")


def test_the_large_flow_recipe_trains_at_reduced_size(archive, tmp_path, storm):
    levels = "[{width: 8}, {width: 8, pattern: divided, global_vectors: 2, expansion: 4}]"
    reduced = [
        DATA,
        "model={autoencoder: {width: 4}, alignment: {levels: [{width: 8}]}}",
        f"model.denoiser={{levels: {levels}, context_levels: {levels}, context_frames: 6}}",
        *(f"{stage}={STAGE}" for stage in ("autoencoder", "denoiser", "distillation", "alignment")),
    ]
    prediff.train(load_config("flow-sevir", reduced), archive, tmp_path)
    rain = prediff.load_forecaster(tmp_path).forecast(storm, 2)["precip_intensity"]
    assert rain.std("realization").mean() > 0

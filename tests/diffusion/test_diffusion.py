import pytest
import torch

from prediff.diffusion.sampler import FlowSampler
from prediff.models.flow.batches import draw_noise
from prediff.models.flow.config import FlowConfig
from prediff.models.flow.context import Observations
from prediff.models.flow.denoiser import CuboidDenoiser, DenoiserConfig, conditioned
from prediff.nn.unet import Level

MEAN, DEVIATION = 1.5, 0.7
NOISE = torch.linspace(-3, 3, 13, dtype=torch.float64)


def gaussian_denoiser(noisy, t):
    gain = (1 - t) * DEVIATION**2 / ((1 - t) ** 2 * DEVIATION**2 + t**2)
    return MEAN + gain * (noisy - (1 - t) * MEAN)


def solver_error(steps, order):
    sampler = FlowSampler(tuple(1 - step / steps for step in range(steps)), order)
    return float((sampler(gaussian_denoiser, NOISE) - (MEAN + DEVIATION * NOISE)).abs().max())


@pytest.mark.parametrize("order", [1, 2])
def test_solver_converges_to_the_exact_gaussian_flow_at_its_order(order):
    assert solver_error(32, order) / solver_error(64, order) == pytest.approx(2**order, rel=0.15)


def test_the_multistep_schedule_keeps_most_of_the_spread():
    sample = FlowConfig().multistep(gaussian_denoiser, NOISE)
    assert 0.85 < float(sample.std() / NOISE.std()) / DEVIATION < 1.05


@pytest.mark.parametrize("levels", [(), (0.9, 0.5), (1, 0.5, 0.5), (1, 0)])
def test_a_schedule_must_fall_from_one(levels):
    with pytest.raises(ValueError, match="start at 1"):
        FlowSampler(levels)


def test_noise_has_about_unit_variance_and_only_its_intensity_is_smooth():
    torch.manual_seed(0)
    noise = draw_noise(torch.Size((64, 4, 37, 53, 3)), torch.full((64,), 5.0))
    torch.testing.assert_close(noise.var((0, 2, 3)), torch.ones(4, 3), atol=0.2, rtol=0)
    across = (noise[..., 1:, :] * noise[..., :-1, :]).mean((0, 1, 2, 3))
    assert across[0] > 0.6
    assert abs(across[1]) < 0.01
    assert float((noise[:, 1:, ..., 1] * noise[:, :-1, ..., 1]).mean()) == pytest.approx(
        0.368, abs=0.01
    )


@pytest.mark.parametrize(("leads", "rows", "columns"), [(1, 4, 4), (5, 12, 28), (17, 20, 8)])
def test_an_untrained_denoiser_samples_its_first_guess_on_any_grid(leads, rows, columns):
    levels = (Level(16), Level(32, down=1, up=2, pattern="local_dilated", global_vectors=2))
    network = CuboidDenoiser(DenoiserConfig(2, levels, levels), channels=3).requires_grad_(False)
    observed = Observations(
        torch.randn(1, 2, rows, columns, 3),
        torch.ones(1, 2, rows, columns, 1),
        torch.rand(1, leads, rows, columns, 3),
        torch.rand(1, 1, rows, columns, 27),
        torch.tensor([5.0]),
        torch.tensor([1.0]),
    )
    context, noise = network.context(observed), torch.randn(2, leads, rows, columns, 3)
    exact = context.mean + context.deviation * noise
    many_steps = FlowSampler(tuple(1 - step / 24 for step in range(24)), order=2)
    torch.testing.assert_close(
        many_steps(conditioned(network, context), noise), exact, atol=0.03, rtol=0
    )
    network.distilled = True
    torch.testing.assert_close(FlowSampler((1,))(conditioned(network, context), noise), exact)

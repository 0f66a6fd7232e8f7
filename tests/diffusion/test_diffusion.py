import pytest
import torch

from prediff.diffusion.noise import intensity_noise, lead_minutes
from prediff.diffusion.sampler import FlowSampler
from prediff.geometry.boxes import Box
from prediff.models.flow.config import FlowConfig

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
    noise = intensity_noise(lead_minutes(torch.tensor([5.0]), 4), Box(0, 0, 37, 53), 3).draw(64)
    torch.testing.assert_close(noise.var((0, 2, 3)), torch.ones(4, 3), atol=0.2, rtol=0)
    across = (noise[..., 1:, :] * noise[..., :-1, :]).mean((0, 1, 2, 3))
    assert across[0] > 0.6
    assert abs(across[1]) < 0.01
    assert float((noise[:, 1:, ..., 1] * noise[:, :-1, ..., 1]).mean()) == pytest.approx(
        0.368, abs=0.01
    )

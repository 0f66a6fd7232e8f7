"""The shift, on Gaussian problems with exact answers."""

import pytest
import torch

from prediff.diffusion.sampler import Sampler
from prediff_guidance import Goal, Guide

SIZE = 6


def random(*shape, seed):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def covariance(seed):
    factor = random(SIZE, SIZE, seed=seed)
    return factor @ factor.T / SIZE + 0.2 * torch.eye(SIZE)


MEAN, DATA, NOISE = random(SIZE, seed=0), covariance(1), covariance(2)
ROWS, TARGETS = random(2, SIZE, seed=3), torch.tensor([-1.5, 0.75], dtype=torch.float64)


def posterior(noisy, t):
    gain = (1 - t) * DATA @ torch.linalg.inv((1 - t) ** 2 * DATA + t**2 * NOISE)
    return MEAN + (noisy - (1 - t) * MEAN) @ gain.T, DATA - (1 - t) * gain @ DATA


def conditioned(mean, spread, count):
    rows, targets = ROWS[:count], TARGETS[:count]
    return mean + (targets - mean @ rows.T) @ torch.linalg.solve(
        rows @ spread @ rows.T, rows @ spread
    )


def guide(denoiser, goals, **options):
    options = {"tolerance": 1e-9, "limit": 1e3} | options
    return Guide(denoiser, goals, lambda x: x[0], covariance=lambda x: x @ NOISE, **options)


def targets(count):
    return [
        Goal(row.dot, float(y), float(y)) for row, y in zip(ROWS[:count], TARGETS, strict=False)
    ]


def denoiser(noisy, t):
    return posterior(noisy, t)[0]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("t", [0.9, 0.5, 0.1])
def test_the_shift_gives_the_exact_conditional_mean(count, t):
    noisy = random(3, SIZE, seed=4)
    torch.testing.assert_close(
        guide(denoiser, targets(count))(noisy, t), conditioned(*posterior(noisy, t), count)
    )


@pytest.mark.parametrize("count", [1, 2])
def test_a_distilled_network_gives_exact_conditional_samples(count):
    transport = torch.linalg.cholesky(DATA) @ torch.linalg.inv(torch.linalg.cholesky(NOISE))
    noise = random(3, SIZE, seed=4)
    guided = guide(lambda x, t: MEAN + x @ transport.T, targets(count), distilled=True)
    torch.testing.assert_close(
        guided(noise, 1), conditioned(MEAN + noise @ transport.T, DATA, count)
    )


@pytest.mark.parametrize("order", [1, 2])
def test_a_deterministic_sampler_ends_on_the_target(order):
    samples = Sampler((1, 0.8, 0.5, 0.2), order)(
        guide(denoiser, targets(2)), random(3, SIZE, seed=5)
    )
    torch.testing.assert_close(samples @ ROWS.T, TARGETS.expand(3, 2))


def test_a_bound_moves_only_the_members_that_break_it():
    noisy = random(20, SIZE, seed=6)
    free, bound = denoiser(noisy, 0.5), float(MEAN @ ROWS[0])
    guided = guide(denoiser, [Goal(ROWS[0].dot, high=bound)], tolerance=1e-3)(noisy, 0.5)
    inside = free @ ROWS[0] <= bound
    assert 0 < inside.sum() < 20
    torch.testing.assert_close(guided[inside], free[inside])
    assert (guided @ ROWS[0] <= bound).all()


def test_the_shift_stops_at_its_limit():
    noisy, limited = random(1, SIZE, seed=7), guide(denoiser, [Goal(torch.sum, 1e3, 1e3)], limit=2)
    assert (
        (limited(noisy, 0.5) - denoiser(noisy, 0.5)).abs().max() == pytest.approx(limited.push) == 2
    )

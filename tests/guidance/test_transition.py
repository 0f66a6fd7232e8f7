"""The shift of each transition, on Gaussian problems with exact answers."""

import pytest
import torch
from diffusers import DDPMScheduler

from prediff.diffusion.sampler import FlowSampler
from prediff_guidance import Goal, MeanShift, TransitionGuide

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


def denoiser(noisy, t):
    return posterior(noisy, t)[0]


def conditioned(mean, spread, count):
    rows, targets = ROWS[:count], TARGETS[:count]
    return mean + (targets - mean @ rows.T) @ torch.linalg.solve(
        rows @ spread @ rows.T, rows @ spread
    )


def guide(goals, members=3, denoiser=denoiser, **options):
    options = {"tolerance": 1e-9, "limit": 1e3} | options
    return TransitionGuide(denoiser, [goals] * members, torch.clone, lambda x: x @ NOISE, **options)


def targets(count):
    return [Goal(ROWS[i].dot, float(TARGETS[i]), float(TARGETS[i])) for i in range(count)]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("t", [0.9, 0.5, 0.1])
def test_the_shift_gives_the_exact_conditional_mean(count, t):
    noisy = random(3, SIZE, seed=4)
    exact = conditioned(*posterior(noisy, t), count)
    torch.testing.assert_close(guide(targets(count))(noisy, t), exact)


def test_an_exact_alignment_network_stands_in_for_the_denoisers_gradient():
    noisy = random(3, SIZE, seed=4)
    guided = guide(targets(2), denoiser=lambda x, t: denoiser(x, t).detach(), estimator=denoiser)
    torch.testing.assert_close(guided(noisy, 0.5), conditioned(*posterior(noisy, 0.5), 2))


@pytest.mark.parametrize("useless", [lambda x, t: -x, lambda x, t: 0 * x, lambda x, t: x.flip(1)])
def test_a_useless_alignment_network_still_leads_to_the_target(useless):
    guided = guide(targets(1), estimator=useless)(random(3, SIZE, seed=4), 0.5)
    torch.testing.assert_close(guided @ ROWS[0], TARGETS[0].expand(3))


@pytest.mark.parametrize("order", [1, 2])
def test_a_deterministic_sampler_ends_on_the_target(order):
    samples = FlowSampler((1, 0.8, 0.5, 0.2), order)(guide(targets(2)), random(3, SIZE, seed=5))
    torch.testing.assert_close(samples @ ROWS.T, TARGETS.expand(3, 2))


def test_a_bound_moves_only_the_members_that_break_it():
    noisy = random(20, SIZE, seed=6)
    free, bound = denoiser(noisy, 0.5), float(MEAN @ ROWS[0])
    guided = guide([Goal(ROWS[0].dot, high=bound)], 20, tolerance=1e-3)(noisy, 0.5)
    inside = free @ ROWS[0] <= bound
    assert 0 < inside.sum() < 20
    torch.testing.assert_close(guided[inside], free[inside])
    assert (guided @ ROWS[0] <= bound).all()
    assert (guided[~inside] @ ROWS[0] > bound - 0.06 * abs(bound)).all()


def test_the_shift_stops_at_its_limit():
    noisy, limited = random(1, SIZE, seed=7), guide([Goal(torch.sum, 1e3, 1e3)], 1, limit=2)
    shift = limited(noisy, 0.5) - denoiser(noisy, 0.5)
    assert shift.abs().max() == pytest.approx(2) == limited.push[0]


@pytest.mark.parametrize("timestep", [900, 400, 100])
def test_prediffs_guidance_moves_ddpms_mean_by_the_published_formula(timestep):
    scheduler = DDPMScheduler(1000, 1e-4, 2e-2, "scaled_linear", None, "fixed_small", False)
    scheduler.register_to_config(prediction_type="sample")
    scheduler.set_timesteps(10)
    signal, noise = scheduler.alphas_cumprod.sqrt(), (1 - scheduler.alphas_cumprod).sqrt()
    levels, scale = (noise / (signal + noise)).tolist(), float((signal + noise)[timestep])
    latents = random(2, SIZE, seed=8).requires_grad_()

    def estimator(noisy, t):
        return noisy.tanh()

    def step(denoise):
        clean = denoise(latents.detach() / scale, levels[timestep])
        same_noise = torch.Generator().manual_seed(0)
        return scheduler.step(clean, timestep, latents.detach(), same_noise).prev_sample

    goals = [[Goal(torch.mean, 0.1, 0.1, full_scale=255)]] * 2
    guided = MeanShift(denoiser, goals, estimator, [levels[t] for t in scheduler.timesteps])
    distance = (estimator(latents / scale, 0).mean(1) - 0.1).abs().sum() / 255
    (slope,) = torch.autograd.grad(distance, latents)
    published = -50 * scheduler._get_variance(timestep).sqrt() * slope
    torch.testing.assert_close(step(guided) - step(denoiser), published, rtol=2e-3, atol=0)

import diffusers
import pytest
import torch

from prediff import InputError
from prediff.diffusion.discrete import NOISE_LEVELS, SCALES, discrete_sampler
from prediff.diffusion.sampler import FlowSampler, choose_sampler, with_fresh_noise
from prediff.hardware import seeded

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # within diffusers
MEAN, DEVIATION = 3.0, 0.7
NOISE = torch.special.ndtri((torch.arange(4000) + 0.5) / 4000).reshape(1, 1, 40, 100)
NAMED = {"distilled": FlowSampler((1,)), "multistep": FlowSampler((1, 0.8, 0.3), order=2)}
TRAILING = {"timestep_spacing": "trailing"}
FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}


def exact(noisy, t):
    gain = (1 - t) * DEVIATION**2 / ((1 - t) ** 2 * DEVIATION**2 + t**2)
    return MEAN + gain * (noisy - (1 - t) * MEAN)


@pytest.mark.parametrize(
    ("solver", "steps"),
    [("ddpm", 1000), ("ddim", 200), ("ddim", 600), ("ddim", 61), ("ddpm", 61), ("dpm-solver", 61)],
)
def test_each_named_solver_samples_a_gaussian_at_any_step_count(solver, steps):
    left = MEAN * SCALES[-1] * (1 - NOISE_LEVELS[-1])  # The schedule ends short of pure noise.
    sampler = discrete_sampler(solver, steps)
    with seeded(0):
        samples = sampler(exact, left + NOISE)
    assert samples.mean() == pytest.approx(MEAN, rel=0.01)
    assert samples.std() == pytest.approx(DEVIATION, rel=0.03 if steps > 100 else 0.1)
    assert len(sampler.noise_levels) == steps
    assert list(sampler.noise_levels) == sorted(set(sampler.noise_levels), reverse=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FlowMatchEulerDiscrete", {}),
        ("FlowMatchEulerDiscrete", {"shift": 3}),
        ("FlowMatchHeunDiscrete", {}),
        ("UniPCMultistep", FLOW),
        ("DPMSolverMultistep", FLOW),
        ("DPMSolverMultistep", {"use_karras_sigmas": True}),
        ("DPMSolverMultistep", {"algorithm_type": "sde-dpmsolver++"}),
        ("DDIM", {}),
        ("DDIM", {"prediction_type": "v_prediction", **TRAILING}),
        ("DDPM", {}),
        ("PNDM", {}),
        ("DEISMultistep", {}),
        ("EulerDiscrete", {}),
        ("EulerAncestralDiscrete", {}),
        ("HeunDiscrete", {}),
        ("KDPM2Discrete", {}),
    ],
)
def test_a_scheduler_samples_a_gaussian(name, options):
    scheduler = getattr(diffusers, f"{name}Scheduler")(**options)
    before = repr(scheduler.timesteps)
    with seeded(0):
        samples = choose_sampler(scheduler, 50, NAMED)(exact, NOISE)
    assert samples.mean() == pytest.approx(MEAN, rel=0.03)
    assert samples.std() == pytest.approx(DEVIATION, rel=0.1)
    assert repr(scheduler.timesteps) == before


def test_the_flow_matching_scheduler_is_eulers_method():
    sampler = choose_sampler(diffusers.FlowMatchEulerDiscreteScheduler(), 7, NAMED)
    ours = FlowSampler(sampler.noise_levels)
    torch.testing.assert_close(sampler(exact, NOISE), ours(exact, NOISE))


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.DDPMScheduler(**TRAILING),
        diffusers.EulerAncestralDiscreteScheduler(),
        diffusers.FlowMatchEulerDiscreteScheduler(stochastic_sampling=True),
    ],
)
def test_a_stochastic_scheduler_takes_only_the_noise_that_it_is_given(scheduler):
    sampler, state = choose_sampler(scheduler, 5, NAMED), torch.get_rng_state()
    start = torch.zeros(2, 1, 3, 3)
    members = torch.tensor([1.0, -1.0]).reshape(2, 1, 1, 1)
    samples = with_fresh_noise(sampler, lambda number: start + members)(exact, start)
    assert samples[0].std() < 1e-5
    assert samples[0].mean() > samples[1].mean() + DEVIATION
    assert torch.equal(torch.get_rng_state(), state)


def test_a_named_sampler_takes_other_steps():
    assert choose_sampler("multistep", 6, NAMED).noise_levels == pytest.approx(
        (1, 0.9, 0.8, 0.55, 0.3, 0.15)
    )
    assert choose_sampler(None, 1, NAMED) is NAMED["distilled"]
    assert len(choose_sampler(None, 9, {"ddim": discrete_sampler("ddim", 50)}).noise_levels) == 9


@pytest.mark.parametrize(
    ("sampler", "steps", "message"),
    [
        (None, 4, "choose multistep"),
        ("multistep", 0, "from 1 to 1000"),
        ("multistep", 2.5, "whole number"),
        (["euler"], None, "distilled or multistep"),
        (exact, 4, "function"),
        (diffusers.DDIMScheduler, None, "instance"),
        (diffusers.DDIMScheduler(), 501, "far from pure noise"),
        (diffusers.ScoreSdeVeScheduler(), 10, "does not fit"),
        (diffusers.EDMEulerScheduler(), 10, "does not fit"),
    ],
)
def test_an_unfit_sampler_is_refused(sampler, steps, message):
    with pytest.raises(InputError, match=message):
        choose_sampler(sampler, steps, NAMED)

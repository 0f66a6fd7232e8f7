"""Samplers, which take noise (level 1) to a sample (level 0), and how a user chooses one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np
from torch import Tensor

from prediff.diffusion.schedulers import SchedulerSampler
from prediff.errors import InputError


class Denoiser(Protocol):
    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        """The clean sample, given noisy = (1 - noise_level) clean + noise_level noise."""


# Runs a denoiser from noise to clean latents.
Sampler = Callable[[Denoiser, Tensor], Tensor]
SCHEDULER_STEPS, MAX_STEPS = 20, 1000


@dataclass(frozen=True)
class FlowSampler:
    """Integrates the flow's equation.

    Attributes:
        noise_levels: Where the denoiser is evaluated, falling from 1.
        order: 1 is Euler's method, and 2 is Adams-Bashforth.

    Example:
        `FlowSampler((1, 0.7, 0.3), order=2)(denoiser, noise)`
    """

    noise_levels: tuple[float, ...]
    order: Literal[1, 2] = 1

    def __post_init__(self) -> None:
        levels = (*self.noise_levels, 0)
        if levels[0] != 1 or any(high <= low for high, low in pairwise(levels)):
            raise ValueError("noise_levels must start at 1 and fall, staying above 0")

    def __call__(self, denoiser: Denoiser, noise: Tensor) -> Tensor:
        noisy = noise
        previous: tuple[Tensor, float] | None = None
        for level, next_level in pairwise(self.noise_levels):
            velocity = slope = (noisy - denoiser(noisy, level)) / level
            step = next_level - level
            if self.order == 2 and previous:
                slope = velocity + (velocity - previous[0]) * (step / (2 * previous[1]))
            noisy, previous = noisy + step * slope, (velocity, step)
        # Ending on the estimate itself keeps dry areas exactly dry, as extrapolating would not.
        return denoiser(noisy, self.noise_levels[-1])

    def with_steps(self, steps: int) -> FlowSampler:
        """The same curve of noise levels, in another number of steps."""
        places = np.arange(steps) * len(self.noise_levels) / steps
        levels = np.interp(places, range(len(self.noise_levels) + 1), (*self.noise_levels, 0))
        return replace(self, noise_levels=tuple(levels.tolist()))


def choose_sampler(sampler: Any, steps: int | None, named: Mapping[str, Any]) -> Sampler:
    """Check a user's choice of sampler.

    Args:
        sampler: The name of one of `named`, or None for the first; a diffusers scheduler; or a
            `function(denoiser, noise)` that returns clean latents.
        steps: How many steps to take. By default a named sampler's own, and 20 for a scheduler.
        named: A model's own samplers. One named "distilled" has a network made for its steps.
    """
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
        raise InputError(
            f"sampling_steps must be a whole number from 1 to {MAX_STEPS}, not {steps}"
        )
    if isinstance(sampler, type):
        raise InputError(f"sampler is a class; give an instance, such as {sampler.__name__}()")
    if hasattr(sampler, "set_timesteps"):
        return SchedulerSampler(sampler, int(steps or SCHEDULER_STEPS)).checked()
    if callable(sampler):
        if steps is not None:
            raise InputError("sampling_steps cannot be used with a function, which has its own")
        return sampler
    name = next(iter(named)) if sampler is None else sampler
    if not isinstance(name, str) or name not in named:
        choices = f"{' or '.join(named)}, a diffusers scheduler or a function"
        raise InputError(f"sampler must be {choices}, not {sampler}")
    if steps is None or steps == len(named[name].noise_levels):
        return named[name]
    if name == "distilled":
        others = " or ".join(each for each in named if each != name)
        raise InputError(f"the distilled sampler's steps are fixed; for {steps}, choose {others}")
    return named[name].with_steps(int(steps))


def with_fresh_noise(sampler: Sampler, fresh_noise: Callable[[int], Tensor]) -> Sampler:
    """Have a stochastic sampler take its draws, numbered from 0, from the members' own streams."""
    if isinstance(sampler, SchedulerSampler):
        return replace(sampler, fresh_noise=fresh_noise)
    return sampler

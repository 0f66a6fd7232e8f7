"""Integrates the flow from noise (level 1) to a sample (level 0)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Protocol

from torch import Tensor

from prediff.errors import InputError


class Denoiser(Protocol):
    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        """The clean sample, given noisy = (1 - noise_level) clean + noise_level noise."""


# Runs a denoiser from noise to clean latents.
Sampler = Callable[[Denoiser, Tensor], Tensor]


@dataclass(frozen=True)
class FlowSampler:
    """One evaluation at each of `noise_levels`; order 1 is Euler's method, 2 Adams-Bashforth."""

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


def choose_sampler(sampler: Any, steps: int | None, named: Mapping[str, Sampler]) -> Sampler:
    """A user's sampler: None for the first of a model's `named` ones, a name, or a function."""
    if callable(sampler):
        return sampler
    if sampler not in (None, *named):
        raise InputError(f"sampler must be {' or '.join(named)}, not {sampler}")
    return named[sampler or next(iter(named))]

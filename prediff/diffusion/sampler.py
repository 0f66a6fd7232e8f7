"""Integrates the flow from noise (level 1) to a sample (level 0)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Protocol

from torch import Tensor


class Denoiser(Protocol):
    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        """The clean sample, given noisy = (1 - noise_level) clean + noise_level noise."""


@dataclass(frozen=True)
class Sampler:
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

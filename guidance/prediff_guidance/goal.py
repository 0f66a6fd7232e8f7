"""What guidance aims at: a number that must lie between two bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Measure = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Goal:
    """A constraint in numbers, as a guidance method gets it.

    Attributes:
        measure: From one member's rain (lead, y, x) to one number, differentiably.
        low: The least value that will do.
        high: The greatest. Equal bounds make a target.
        direct: Whether to move the clean latents down the measure's own gradient. That can fix
            every pixel, but gives a member that the model would not have drawn.
        full_scale: The top of the range of what is measured, such as 255 for VIL codes.

    Example:
        >>> Goal(torch.mean, low=2.0).miss(1.5)
        0.25
    """

    measure: Measure
    low: float = -math.inf
    high: float = math.inf
    direct: bool = False
    full_scale: float = 1.0

    @property
    def is_target(self) -> bool:
        """Whether only one value will do."""
        return self.low == self.high

    @property
    def level(self) -> float:
        """The target, or the bound."""
        return self.low if math.isfinite(self.low) else self.high

    def miss(self, value: float) -> float:
        """How far outside the bounds a value is, as a share of the nearer bound."""
        nearest = min(max(value, self.low), self.high)
        return abs(value - nearest) / (abs(nearest) or 1) if math.isfinite(value) else math.inf

    def met(self, value: float, tolerance: float) -> bool:
        """A target is met to within the tolerance, and a bound strictly."""
        return self.miss(value) <= (tolerance if self.is_target else 0)

    def aim(self, value: float, tolerance: float) -> float:
        """The target, or a little inside the bound that a value breaks, or the value itself."""
        if self.is_target:
            return self.low
        if value < self.low:
            return self.low + 2 * tolerance * abs(self.low)
        return self.high - 2 * tolerance * abs(self.high) if value > self.high else value

    def scaled(self, factor: float) -> Goal:
        """The same goal with its bounds multiplied by a positive factor."""
        return replace(self, low=self.low * factor, high=self.high * factor)


def gradient(values: Tensor, inputs: Tensor) -> Tensor:
    """Each member's gradient, for `values` (member,) and `inputs` (member, ...)."""
    if not values.requires_grad:
        return torch.zeros_like(inputs)
    (result,) = torch.autograd.grad(values.sum(), inputs, retain_graph=True, materialize_grads=True)
    return result.nan_to_num(0, 0, 0)

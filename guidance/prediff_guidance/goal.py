"""What the search for a shift aims at: a number that must lie between two bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor


@dataclass(frozen=True)
class Goal:
    """`measure` takes a decoded member to a number. Equal bounds make a target.

    A `direct` goal moves the clean estimate down its own gradient. Others move it only in ways
    that the denoiser finds likely, which keeps members natural but cannot fix every pixel.
    """

    measure: Callable[[Tensor], Tensor]
    low: float = -math.inf
    high: float = math.inf
    direct: bool = False

    def miss(self, value: float) -> float:
        """How far outside the bounds a value is, as a share of the nearer bound."""
        nearest = min(max(value, self.low), self.high)
        return abs(value - nearest) / (abs(nearest) or 1) if math.isfinite(value) else math.inf

    def met(self, value: float, tolerance: float) -> bool:
        """A target is met to within the tolerance, and a bound strictly."""
        return self.miss(value) <= (tolerance if self.low == self.high else 0)

    def aim(self, value: float, tolerance: float) -> float:
        """The target, or a little inside the bound that a value breaks, or the value itself."""
        if self.low == self.high:
            return self.low
        if value < self.low:
            return self.low + 2 * tolerance * abs(self.low)
        return self.high - 2 * tolerance * abs(self.high) if value > self.high else value

    def scaled(self, factor: float) -> "Goal":
        return replace(self, low=self.low * factor, high=self.high * factor)

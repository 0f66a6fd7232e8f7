"""What a constraint may know besides the forecast itself. None of it is later than the start."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scene:
    """The start of a forecast. Fields are (y, x), north up, on the same pixels as the rain.

    Attributes:
        latest: The newest radar frame in mm/h, NaN outside coverage.
        velocity: The rain's motion (y, x, 2), as (x, y) pixels a step.
        leads: How many leads the whole forecast has.
        step_minutes: The time between leads.
        pixel_km: The side of a pixel.
        locate: Turns a region into a mask of covered pixels; None is all of them.
        advect: Carries fields (n, y, x) along the motion by a number of steps, differentiably.
            Nothing enters from beyond the grid.
        to_log: From rates to the logarithmic scale on which the model sees rain.

    Example:
        def measure(self, rate, scene):  # the growth over the first step
            return (rate[0] - scene.advect(scene.latest.nan_to_num(0)[None], 1)).mean()
    """

    latest: Tensor
    velocity: Tensor
    leads: int
    step_minutes: float
    pixel_km: float
    locate: Callable[[Any], Tensor]
    advect: Callable[[Tensor, int], Tensor]
    to_log: Callable[[Tensor], Tensor]

    @cached_property
    def carried(self) -> tuple[Tensor, Tensor]:
        """The newest frame carried to each lead, and where it comes from covered ground."""
        covered = self.latest.isfinite()
        fields = torch.stack([self.latest.nan_to_num(0.0), covered.float()])
        rain, observed = torch.stack([self.advect(fields, n + 1) for n in range(self.leads)], dim=1)
        return rain, (observed > 0.95) & covered

"""What a constraint may know besides the forecast itself. None of it is later than the start."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Scene:
    """Fields are (y, x), north up.

    Attributes:
        latest: The newest radar frame in mm/h, NaN outside coverage.
        velocity: The rain's motion (y, x, 2), as (x, y) pixels a step.
        leads: How many leads the whole forecast has.
        locate: Turns a constraint's region into a mask of covered pixels; None is all of them.
    """

    latest: Tensor
    velocity: Tensor
    leads: int
    step_minutes: float
    pixel_km: float
    locate: Callable[[Any], Tensor]

    def advect(self, fields: Tensor) -> Tensor:
        """Carry fields (n, y, x) on by one step. Nothing enters from beyond the grid."""
        return F.grid_sample(fields[None], self._departures, align_corners=False)[0]

    @cached_property
    def carried(self) -> tuple[Tensor, Tensor]:
        """The newest frame carried to each lead, and where it comes from covered ground."""
        covered = self.latest.isfinite()
        fields = [torch.stack([self.latest.nan_to_num(0.0), covered.float()])]
        for _ in range(self.leads):
            fields.append(self.advect(fields[-1]))
        rain, observed = torch.stack(fields[1:], dim=1)
        return rain, (observed > 0.95) & covered

    @cached_property
    def _departures(self) -> Tensor:
        rows, columns = self.latest.shape
        identity = torch.eye(2, 3, device=self.latest.device)[None]
        with torch.autocast(self.latest.device.type, enabled=False):
            arrivals = F.affine_grid(identity, [1, 1, rows, columns], align_corners=False)
        return arrivals - 2 * self.velocity / self.velocity.new_tensor([columns, rows])

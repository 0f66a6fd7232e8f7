"""Constraints that rain be conserved as it moves. Both take the motion as free of divergence."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff_guidance.constraint import Constraint, ConstraintError
from prediff_guidance.scene import Scene


class WaterBudget(Constraint):
    """The rain gained or lost since the start, as a share; the root mean square over leads.

    Each lead is compared with the newest frame carried along the motion, so what has flowed out
    of the region or into it counts as neither. Rain from beyond coverage is left out.
    """

    direct = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        carried, known = (part[: len(rate)] for part in scene.carried)
        actual, expected = (self.select(rain * known, scene).sum(1) for rain in (rate, carried))
        return _root_mean_square(actual - expected) / expected.mean().clamp_min(1e-6)


@dataclass(frozen=True)
class Continuity(Constraint):
    """The residual of dR/dt + v . grad R = 0, averaged over blocks of `scale_km`.

    It is the root mean square change of the rain along the motion in one step, as a share of the
    root mean square of the newest frame.
    """

    scale_km: float = field(default=16.0, kw_only=True)
    direct = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scale_km > 0:
            raise ConstraintError(f"{self}: scale_km must be above 0")

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        latest, window = scene.latest.nan_to_num(0.0)[None], self.window(scene)
        known = scene.carried[1][0] & scene.locate(self.region)
        residual = (rate - scene.advect(torch.cat([latest, rate[:-1]])))[window.start : window.stop]
        size = min(max(round(self.scale_km / scene.pixel_km), 1), *known.shape)
        change, rain = (F.avg_pool2d(x * known, size, ceil_mode=True) for x in (residual, latest))
        return _root_mean_square(change) / _root_mean_square(rain).clamp_min(1e-6)


def _root_mean_square(values: Tensor) -> Tensor:
    return values.norm() / values.numel() ** 0.5

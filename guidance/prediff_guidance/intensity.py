"""Constraints on how much it rains."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from prediff_guidance.constraint import Constraint, ConstraintError, with_gradient_of
from prediff_guidance.goal import Goal
from prediff_guidance.scene import Scene

CELL_PIXELS = 5  # about the width of a storm's core


class MeanIntensity(Constraint):
    """The mean rain rate in mm/h, as in `MeanIntensity(sigma=2)`. See `Constraint` for settings.

    Example:
        `MeanIntensity(sigma=3)`
    """

    quantity, units = "mean rate", "mm/h"
    local = linear = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        return self.select(rate, scene).mean()


class Total(Constraint):
    """The depth of rain in mm over the time window, averaged over the region.

    Example:
        Total(chance=0.001, region="catchments.geojson", minutes=(0, 30))
    """

    quantity, units = "total", "mm"
    local = linear = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        rain = self.select(rate, scene)
        return rain.mean() * (len(rain) * scene.step_minutes / 60)


class Peak(Constraint):
    """The highest rain rate of any pixel and lead in mm/h, as in `Peak(at_most=80)`.

    Example:
        `Peak(at_most=80)`
    """

    quantity, units = "peak rate", "mm/h"
    local = True

    def measure(self, rate: Tensor, scene: Scene, ceiling: float = math.inf) -> Tensor:
        peak = self.select(rate.detach(), scene).max()
        if not rate.requires_grad:
            return peak
        window = self.window(scene)
        rain = rate[window.start : window.stop]
        inside = rain.detach() * scene.locate(self.region)
        if peak > ceiling > 0:  # Every pixel that is too high must come down, each by its excess.
            weight = (inside / (0.9 * ceiling)).clamp_min(1).log().square()
        else:  # The pixels just below the peak share its gradient, or they would take its place.
            weight = (inside / peak.clamp_min(1e-6)) ** 8
        # So do its neighbours. One pixel's own gradient would mostly move the storm off that pixel.
        for _ in range(2):
            weight = F.avg_pool2d(weight, CELL_PIXELS, 1, CELL_PIXELS // 2)
        return with_gradient_of(peak, (rain * weight).sum())

    def goal(self, scene: Scene, level: float) -> Goal:
        goal = super().goal(scene, level)
        return replace(goal, measure=partial(self.measure, scene=scene, ceiling=goal.high))


@dataclass(frozen=True)
class AreaAbove(Constraint):
    """The area in km2 with `threshold` mm/h or more, averaged over the time window.

    Example:
        AreaAbove(at_least=500, threshold=10)
    """

    threshold: float = field(default=1.0, kw_only=True)
    units = "km2"
    local = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.threshold > 0:
            raise ConstraintError(f"{self}: the threshold must be above 0")

    @property
    def quantity(self) -> str:
        return f"area of {self.threshold:g} mm/h or more"

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        rain = self.select(rate, scene)
        # A count has no gradient, so a smooth step lends it one.
        squared = (rain / self.threshold).square()
        pixels = with_gradient_of((rain >= self.threshold).sum(), (squared / (1 + squared)).sum())
        return pixels * scene.pixel_km**2 / len(rain)

"""Constraints on how much it rains."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor

from prediff_guidance.constraint import Constraint, ConstraintError, with_gradient_of
from prediff_guidance.goal import Goal
from prediff_guidance.scene import Scene

# How strongly the gradient of a mean is kept off the heaviest rain. At these values members keep
# their power spectrum, relative to their mean, when their rain is doubled or halved.
WETTER_TEMPERING, DRIER_TEMPERING = 8.0, 2.0


class MeanIntensity(Constraint):
    """The mean rain rate."""

    units = "mm/h"
    linear = True

    def measure(self, rate: Tensor, scene: Scene, tempering: float = 0) -> Tensor:
        """Rain grows in proportion to itself, so the plain gradient would mostly inflate peaks."""
        rain = self.select(rate, scene)
        mean = rain.detach().mean()
        if not rain.requires_grad or mean == 0:
            return rain.mean()
        typical = rain.detach().square().mean() / mean
        return with_gradient_of(mean, (rain / (1 + rain.detach() * (tempering / typical))).mean())

    def goal(self, scene: Scene, mean: float, deviation: float) -> Goal:
        goal = super().goal(scene, mean, deviation)
        tempering = DRIER_TEMPERING if goal.high < mean else WETTER_TEMPERING
        return replace(goal, measure=partial(self.measure, scene=scene, tempering=tempering))


class Total(MeanIntensity):
    """The depth of rain over the time window, averaged over the region."""

    units = "mm"

    def measure(self, rate: Tensor, scene: Scene, tempering: float = 0) -> Tensor:
        window = self.window(scene)
        hours = len(rate[window.start : window.stop]) * scene.step_minutes / 60
        return super().measure(rate, scene, tempering) * hours


class Peak(Constraint):
    """The highest rain rate of any pixel and lead."""

    units = "mm/h"

    def measure(self, rate: Tensor, scene: Scene, ceiling: float = math.inf) -> Tensor:
        rain = self.select(rate, scene)
        peak = rain.detach().max()
        if peak > ceiling > 0:  # Every pixel that is too high must come down, each by its excess.
            excess = (rain / (0.95 * ceiling)).clamp_min(1).log()
            return with_gradient_of(peak, (excess.square().sum() / excess.detach().sum()).exp())
        # The pixels just below the peak share its gradient, or they would only take its place.
        weight = (rain.detach() / peak.clamp_min(1e-6)) ** 8
        return with_gradient_of(peak, (rain * weight).sum())

    def goal(self, scene: Scene, mean: float, deviation: float) -> Goal:
        goal = super().goal(scene, mean, deviation)
        measure = partial(self.measure, scene=scene, ceiling=goal.high)
        return replace(goal, measure=measure, direct=self.at_most is not None)


@dataclass(frozen=True)
class AreaAbove(Constraint):
    """The area with `threshold` mm/h or more, averaged over the time window."""

    threshold: float = field(default=1.0, kw_only=True)
    units = "km2"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.threshold > 0:
            raise ConstraintError(f"{self}: the threshold must be above 0")

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        rain = self.select(rate, scene)
        squared = (rain / self.threshold).square()
        pixels = with_gradient_of((rain >= self.threshold).sum(), (squared / (1 + squared)).sum())
        return pixels * scene.pixel_km**2 / len(rain)

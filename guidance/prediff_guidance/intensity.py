"""Constraints on how much it rains."""

from dataclasses import dataclass, field

from torch import Tensor

from prediff_guidance.constraint import Constraint, ConstraintError
from prediff_guidance.scene import Scene

TEMPERING = 2.0


class MeanIntensity(Constraint):
    """The mean rain rate."""

    units = "mm/h"
    linear = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        return _tempered_mean(self.select(rate, scene))


class Total(Constraint):
    """The depth of rain over the time window, averaged over the region."""

    units = "mm"
    linear = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        rain = self.select(rate, scene)
        return _tempered_mean(rain) * len(rain) * scene.step_minutes / 60


class Peak(Constraint):
    """The highest rain rate of any pixel and lead."""

    units = "mm/h"

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        rain = self.select(rate, scene)
        peak = rain.detach().max()
        # The pixels just below the peak share its gradient, or they would only take its place.
        weight = (rain.detach() / peak.clamp_min(1e-6)) ** 8
        return _with_gradient(peak, (rain * weight).sum() / weight.sum().clamp_min(1))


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
        pixels = _with_gradient((rain >= self.threshold).sum(), (squared / (1 + squared)).sum())
        return pixels * scene.pixel_km**2 / len(rain)


def _tempered_mean(rain: Tensor) -> Tensor:
    """The mean, with less of its gradient on the heaviest rain.

    Rain grows in proportion to itself, so the plain gradient would mostly inflate the peaks.
    """
    mean = rain.detach().mean()
    if not rain.requires_grad or mean == 0:
        return rain.mean()
    typical = rain.detach().square().mean() / mean
    tempered = (rain / (1 + rain.detach() * (TEMPERING / typical))).mean()
    return _with_gradient(mean, tempered * (mean / tempered.detach()))


def _with_gradient(value: Tensor, smooth: Tensor) -> Tensor:
    return value + (smooth - smooth.detach())

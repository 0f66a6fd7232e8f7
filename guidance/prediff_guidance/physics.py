"""Constraints that rain be conserved as it moves. Both take the motion as free of divergence."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff_guidance.constraint import Constraint, ConstraintError, with_gradient_of
from prediff_guidance.scene import Scene


class WaterBudget(Constraint):
    """The rain gained or lost since the start, as a share; the root mean square over leads.

    Each lead is compared with the newest frame carried along the motion, so what has flowed out
    of the region or into it counts as neither. Rain from beyond coverage is left out.

    Example:
        WaterBudget(at_most=0.05)
    """

    quantity = "water budget error"
    direct = True

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        carried, known = (part[: len(rate)] for part in scene.carried)
        rain, expected = (
            self.select(rate * known, scene),
            self.select(carried * known, scene).sum(1),
        )
        # The logarithm's gradient changes all rain by one factor, not the peaks alone.
        actual = with_gradient_of(rain.sum(1), scene.to_log(rain).sum(1))
        return _root_mean_square(actual - expected) / expected.mean().clamp_min(1e-6)


@dataclass(frozen=True)
class Continuity(Constraint):
    """The residual of dR/dt + v . grad R = 0, smoothed to `scale_km`.

    It is the root mean square change of the rain along the motion in one step, as a share of the
    root mean square of the newest frame.

    Example:
        Continuity(at_most=0.05, scale_km=32)
    """

    scale_km: float = field(default=16.0, kw_only=True)
    quantity = "continuity error"
    direct = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scale_km > 0:
            raise ConstraintError(f"{self}: scale_km must be above 0")

    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        known, window = scene.carried[1][0] & scene.locate(self.region), self.window(scene)
        frames = torch.cat([scene.latest.nan_to_num(0.0)[None], rate])
        usual = _root_mean_square(self._smooth(frames[:1] * known, scene)).clamp_min(1e-6)
        frames = frames[window.start : window.stop + 1]
        with torch.no_grad():
            residual = (frames[1:] - scene.advect(frames[:-1], 1)) * known
            value = _root_mean_square(self._smooth(residual, scene)) / usual
        if not rate.requires_grad:
            return value
        # The residual's own gradient converges slowly, as it mends one lead at a time. It is zero
        # for the first frame carried forward, so take the gradient of the distance to that.
        exact = [frames[:1].detach()]
        for frame in frames[1:].detach():
            exact.append(torch.where(known, scene.advect(exact[-1], 1), frame))
        ours, theirs = (
            scene.to_log(self._smooth(x, scene, 0.5)) for x in (frames, torch.cat(exact))
        )
        return with_gradient_of(value, _root_mean_square(ours - theirs))

    def _smooth(self, fields: Tensor, scene: Scene, share: float = 1) -> Tensor:
        pixels = max(share * self.scale_km / scene.pixel_km, 1)
        size = [max(round(length / pixels), 1) for length in fields.shape[1:]]
        return F.interpolate(fields[None], size, mode="bilinear", antialias=True)[0]


def _root_mean_square(values: Tensor) -> Tensor:
    return values.norm() / values.numel() ** 0.5

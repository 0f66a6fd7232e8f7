"""The base of all constraints."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from prediff_guidance.goal import Goal
from prediff_guidance.scene import Scene

GOAL_FIELDS = ("target", "at_least", "at_most", "sigma")


class ConstraintError(ValueError):
    """A constraint that makes no sense as given."""


@dataclass(frozen=True)
class Constraint(ABC):
    """A differentiable measure of one member's rain, and what it should come to.

    Give one of `target`, `at_least`, `at_most` and `sigma`. The last is a target that many
    standard deviations above the mean of the unguided ensemble. `minutes` is a window (from, to)
    of the leads after `from`, up to and including `to`.
    """

    target: float | None = None
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    sigma: float | None = None
    region: Any = None
    minutes: tuple[float, float] | None = None

    units: ClassVar[str] = ""
    direct: ClassVar[bool] = False  # See `Goal`.
    linear: ClassVar[bool] = False  # A sum of rain, which a coarse estimate of the rain can give.

    def __post_init__(self) -> None:
        given = [getattr(self, name) for name in GOAL_FIELDS if getattr(self, name) is not None]
        if len(given) != 1 or not math.isfinite(given[0]):
            raise ConstraintError(
                f"{self}: needs one finite number, for one of {', '.join(GOAL_FIELDS)}"
            )

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if hasattr(self.region, "shape") or isinstance(self.region, dict):
            values["region"] = "polygon" if isinstance(self.region, dict) else "mask"
        settings = ", ".join(
            f"{name}={value}" for name, value in values.items() if value is not None
        )
        return f"{type(self).__name__}({settings})"

    @abstractmethod
    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        """One number from rain (lead, y, x) in mm/h. Leads after an hour may be absent."""

    def select(self, rate: Tensor, scene: Scene) -> Tensor:
        """The rain (lead, pixel) in this constraint's time window and region."""
        window, mask = self.window(scene), scene.locate(self.region).flatten()
        pixels = rate[window.start : window.stop].flatten(1)
        return pixels if mask.all() else pixels.index_select(1, mask.nonzero()[:, 0])

    def window(self, scene: Scene) -> range:
        """The indices of the leads in the time window."""
        if self.minutes is None:
            return range(scene.leads)
        first, last = (minutes / scene.step_minutes + 1e-9 for minutes in self.minutes)
        if not (0 <= first < last < scene.leads + 1e-6 and int(first) < int(last)):
            raise ConstraintError(
                f"{self}: the window must hold a lead and lie within the forecast, which has one "
                f"every {scene.step_minutes:g} minutes up to {scene.leads * scene.step_minutes:g}"
            )
        return range(int(first), int(last))

    def goal(self, scene: Scene, mean: float, deviation: float) -> Goal:
        """`mean` and `deviation` are those of the measure over the unguided ensemble."""
        target = self.target if self.sigma is None else mean + self.sigma * deviation
        low = next(x for x in (target, self.at_least, -math.inf) if x is not None)
        high = next(x for x in (target, self.at_most, math.inf) if x is not None)
        return Goal(partial(self.measure, scene=scene), low, high, self.direct)


def with_gradient_of(value: Tensor, guide: Tensor) -> Tensor:
    """Exactly `value`, with the gradient that it would have if it were in proportion to `guide`."""
    fixed = guide.detach()
    return value + (guide - fixed) * (value / fixed).nan_to_num(1, 1, 1)

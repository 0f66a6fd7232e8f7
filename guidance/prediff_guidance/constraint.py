"""The base of all constraints."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from prediff_guidance.goal import Goal
from prediff_guidance.scene import Scene

GOAL_FIELDS = ("target", "at_least", "at_most", "sigma", "chance")
LEAST_CHANCE = 1e-7  # A request that is less likely than this is refused.


class ConstraintError(ValueError):
    """A constraint that makes no sense as given."""


@dataclass(frozen=True)
class Constraint(ABC):
    """A differentiable measure of one member's rain, and what it should come to.

    Subclass it and write `measure`. Give one of the first five settings.

    Attributes:
        target: The value that each member is to have.
        at_least: A lower bound. Only members that break it are moved.
        at_most: An upper bound, likewise.
        sigma: A target this many standard deviations above the unguided ensemble's mean.
        chance: A target that an unguided member reaches with this probability.
        region: A box (xmin, ymin, xmax, ymax), a file of shapes, GeoJSON or a mask.
        minutes: A window (from, to) of the leads after `from`, up to and including `to`.
        units: The units of the measure, for reports.
        local: Whether the measure reads only its own region. Guidance then works on that part of
            the grid alone, and `rate` and `scene` are cut to it.
        linear: Whether it is a sum of rain, which an alignment network's coarse map can give.
        direct: Whether it is a law that the model's members need not obey. See `Goal`.

    Example:
        >>> class LastLeadMean(Constraint):
        ...     def measure(self, rate, scene):
        ...         return self.select(rate, scene)[-1].mean()
        >>> print(LastLeadMean(sigma=2))
        LastLeadMean(sigma=2)
    """

    target: float | None = None
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    sigma: float | None = None
    chance: float | None = None
    region: Any = None
    minutes: tuple[float, float] | None = None

    units: ClassVar[str] = ""
    local: ClassVar[bool] = False
    linear: ClassVar[bool] = False
    direct: ClassVar[bool] = False

    def __post_init__(self) -> None:
        given = [getattr(self, name) for name in GOAL_FIELDS if getattr(self, name) is not None]
        if len(given) != 1 or not math.isfinite(given[0]):
            raise ConstraintError(
                f"{self}: needs one finite number, for one of {', '.join(GOAL_FIELDS)}"
            )
        if self.chance is not None and not LEAST_CHANCE <= self.chance < 1:
            raise ConstraintError(
                f"{self}: chance is a probability from {LEAST_CHANCE:g} to under 1; 0.01 is 1%"
            )

    @property
    def quantity(self) -> str:
        """What is measured, in the words of a report."""
        return type(self).__name__

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.region, dict) or hasattr(self.region, "bounds"):
            values["region"] = "polygon"
        elif hasattr(self.region, "shape"):
            values["region"] = "mask"
        settings = ", ".join(
            f"{name}={value}" for name, value in values.items() if value is not None
        )
        return f"{type(self).__name__}({settings})"

    @abstractmethod
    def measure(self, rate: Tensor, scene: Scene) -> Tensor:
        """One number from one member's rain (lead, y, x) in mm/h, by torch's operations.

        While a multistep sampler makes one hour, the leads of later hours are absent.
        """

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

    def goal(self, scene: Scene, level: float) -> Goal:
        """The goal with `level` as its target or bound, however that level was given."""
        low = -math.inf if self.at_most is not None else level
        high = math.inf if self.at_least is not None else level
        return Goal(partial(self.measure, scene=scene), low, high, self.direct)


def with_gradient_of(value: Tensor, guide: Tensor) -> Tensor:
    """Exactly `value`, with the gradient that it would have if it were in proportion to `guide`."""
    fixed = guide.detach()
    return value + (guide - fixed) * (value / fixed).nan_to_num(1, 1, 1).where(value != 0, 1)

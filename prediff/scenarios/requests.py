"""A user's constraints as single requests, each with one place, a name in words, and units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from torch import Tensor

from prediff.data.sevir.vil import MISSING_CODE
from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.geometry.places import read_places
from prediff.geometry.regions import region_mask
from prediff.hardware import out_of_memory_hint
from prediff_autoencoder.scale import MAX_LOG_RAIN, MAX_RATE, to_log_rain
from prediff_guidance import Constraint, ConstraintError, Goal, Scene, Total

MAX_SCENARIO_PIXELS = 4_500_000  # Gradients cannot be tiled, and take up to 3 kB a pixel.
MARGIN_PIXELS = 16  # around the regions, so that the guided part does not end at their edge


@dataclass(frozen=True)
class Request:
    """One constraint on one place.

    Attributes:
        constraint: Its region is a single feature.
        place: That feature's name, if it has one.
        vil: Whether it measures SEVIR's VIL codes, not rain.
    """

    constraint: Constraint
    place: str = ""
    vil: bool = False

    def __str__(self) -> str:
        constraint = self.constraint
        where = self.place or ("the whole grid" if constraint.region is None else "the region")
        when = ", minutes {:g} to {:g}".format(*constraint.minutes) if constraint.minutes else ""
        return f"{self._worded(constraint.quantity)} over {where}{when}"

    @property
    def units(self) -> str:
        """Those of the measure."""
        return self._worded(self.constraint.units)

    @property
    def relation(self) -> str:
        """How a member's value is to compare with the requested one."""
        if self.constraint.at_least is not None:
            return "at least"
        return "exactly" if self.constraint.at_most is None else "at most"

    def amount(self, value: float) -> str:
        """A value of the measure, with its units."""
        return f"{value:.4g} {self.units}".rstrip()

    def goal(self, scene: Scene, level: float = math.inf) -> Goal:
        """The goal for rain in mm/h. Without a level, only its measure is of use."""
        goal = self.constraint.goal(scene, level)

        def measure(rain: Tensor) -> Tensor:
            value = goal.measure(to_vil(rain) if self.vil else rain)
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise InputError(
                    f"{self.constraint}: `measure` must return a torch tensor of one number, "
                    "so that it has a gradient"
                )
            return value.reshape(()).float()

        return replace(goal, measure=measure, full_scale=MISSING_CODE if self.vil else MAX_RATE)

    def check_gradient(self, scene: Scene, rain: Tensor) -> None:
        """Refuse a measure that cannot show guidance the way, as tried on one member's rain."""

        def has_gradient(trial: Tensor) -> bool:
            try:
                with torch.enable_grad(), out_of_memory_hint("guide a smaller region"):
                    value = self.goal(scene).measure(trial.requires_grad_())
                    return bool(torch.autograd.grad(value, trial)[0].any())
            except RuntimeError:  # It used NumPy, or its result does not depend on the rain.
                return False

        # A measure of heavy rain may rightly have no gradient in light rain.
        if not any(has_gradient(rain + more) for more in (0.1, MAX_RATE / 10, MAX_RATE - 1)):
            raise InputError(
                f"{self.constraint} has no gradient, so guidance cannot tell how to change it. "
                "Write `measure` with torch's smooth operations: a sigmoid for a comparison, and "
                "no rounding, `detach` or NumPy"
            )

    def window(self, scene: Scene) -> range:
        """The indices of the leads that it measures."""
        try:
            return self.constraint.window(scene)
        except ConstraintError as error:
            raise InputError(str(error)) from error

    def _worded(self, text: str) -> str:
        return text.replace("mm/h", "VIL").replace(" rate", " VIL") if self.vil else text


def to_vil(rain: Tensor) -> Tensor:
    """Rates in mm/h as VIL codes, differentiably."""
    return to_log_rain(rain) * (MISSING_CODE / MAX_LOG_RAIN)


def split_requests(guidance: Any, vil: bool = False) -> list[Request]:
    """One request for each constraint and each feature of its region."""
    requests = []
    for constraint in guidance if isinstance(guidance, list | tuple) else [guidance]:
        if not isinstance(constraint, Constraint):
            raise InputError(
                f"guidance takes constraints, such as prediff.Total(5), not {constraint!r}"
            )
        if vil and isinstance(constraint, Total):
            raise InputError(f"{constraint}: VIL has no total over time; ask for its mean")
        requests += [
            Request(constraint, name, vil)
            if place is constraint.region
            else Request(replace(constraint, region=place), name, vil)
            for name, place in _features(constraint.region).items()
        ]
    if not requests:
        raise InputError(f"{guidance}: the region has no feature with a shape")
    return requests


def guided_box(requests: Sequence[Request], grid: Grid) -> Box:
    """The box of the north-up grid that holds all that the requests measure."""
    whole, constraints = Box.of(grid.shape), [request.constraint for request in requests]
    if not all(each.local and each.region is not None for each in constraints):
        return whole
    rows, columns = (np.zeros(size, bool) for size in grid.shape)
    for request in requests:
        mask = region_mask(request.constraint.region, grid)[grid.north_up]
        if not mask.any():
            raise InputError(f"{request}: it has no pixel with radar coverage; {grid.extent}")
        rows, columns = rows | mask.any(1), columns | mask.any(0)
    (top, bottom), (left, right) = (np.flatnonzero(x)[[0, -1]].tolist() for x in (rows, columns))
    return Box(top, left, bottom + 1, right + 1).grown(MARGIN_PIXELS) & whole


def check_size(box: Box, name: object) -> None:
    """Refuse to guide more pixels than a gradient has room for."""
    if math.prod(box.shape) > MAX_SCENARIO_PIXELS:
        raise InputError(
            f"{name}: a scenario guides at most {MAX_SCENARIO_PIXELS:,} pixels, and this one needs "
            f"{box.shape[0]}x{box.shape[1]}. Give each constraint a region, near the others, or "
            "cut the radar first. Physical laws, multistep samplers and constraints of your own "
            "that are not `local` need the whole grid"
        )


def _features(region: Any) -> dict[str, Any]:
    if isinstance(region, str | PathLike) and Path(region).suffix.lower() != ".npy":
        return {n: p for n, p in read_places(region).items() if not shapely.is_empty(p.geometry)}
    if isinstance(region, dict) and len(region.get("features") or ()) > 1:
        return {
            f"feature {number}": region | {"features": [feature]}
            for number, feature in enumerate(region["features"], 1)
        }
    return {"": region}

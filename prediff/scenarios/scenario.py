"""Turns requests into goals, guides members to them, and checks what they reach."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from torch import Tensor

from prediff.errors import InputError, UnmetRequest
from prediff.progress import progress_bar
from prediff.scenarios.members import Members
from prediff.scenarios.methods import Method, Transition, fixed_scale, guide_hours
from prediff.scenarios.rarity import Rarity
from prediff.scenarios.requests import Request
from prediff.scenarios.scene import make_scene
from prediff_guidance import NoiseGuide, RareEvents, Tail

MethodName = Literal["noise", "transition", "prediff"]
REFERENCE_MEMBERS = 20  # The unguided ensemble that gives mu and sigma, however many are guided.
TARGET_TOLERANCE, BOUND_TOLERANCE = 0.03, 0.005  # A member that misses by more is an error.


class Scenario:
    """Member n is unguided member n, shifted as little as meets the requests.

    Args:
        source: The members of the box to guide.
        judge: The same model with a one-step sampler, which says what is plausible; or None.
        requests: What each member is to meet.
        members: How many to guide.
        method: How to guide them.
        alignment: Whether the way comes from the alignment network.

    Attributes:
        goals: The requests in numbers.
        reference: The values (member, request) of the plain ensemble that defines sigma.
        unguided: The values of the members that are guided, before guidance.
        achieved: Their values after it, once they are made.
        push: The size of each one's shift, in standard deviations.
    """

    def __init__(
        self,
        source: Members,
        judge: Members | None,
        requests: Sequence[Request],
        members: int,
        method: MethodName | Method,
        alignment: bool = False,
    ) -> None:
        self.source, self.requests, self.method = source, requests, method
        self.scene, self._alignment = make_scene(source.rollout, source.box, requests), alignment
        self._windows = [request.window(self.scene) for request in requests]
        self._measures = [request.goal(self.scene).measure for request in requests]
        self._by_hour, sample = self._measure_unguided(max(members, REFERENCE_MEMBERS))
        self.reference = self._by_hour[:REFERENCE_MEMBERS, -1]
        self.unguided = self._by_hour[:members, -1]
        self.achieved = np.full_like(self.unguided, np.nan)
        self.push = np.full(members, np.nan)

        self._rarities = [
            Rarity(request, RareEvents(judge.function(), measure, seed=source.rollout.seed), values)
            for request, measure, values in zip(
                requests, self._measures, self.reference.T, strict=True
            )
            if judge
        ]
        self._tail: Tail | None = None
        self.goals = []
        for index, request in enumerate(requests):
            if not np.isfinite(self._by_hour[:, -1, index]).all():
                raise InputError(f"{request.constraint}: `measure` gives NaN or infinity")
            goal = request.goal(self.scene, self._level(index))
            if any(goal.miss(value) for value in self.unguided[:, index]):
                request.check_gradient(self.scene, sample)
                # Laws are there to correct the model, so they need not be likely under it.
                if judge and not goal.direct and request.constraint.chance is None:
                    self._rarities[index].check(goal.level)
            self.goals.append(goal)

    def guided(self) -> Iterator[tuple[np.ndarray, Tensor | None]]:
        """Each member's rain (lead, y, x), and the shift of its white noise if it has one."""
        model, numbers = self.source.function(), range(len(self.unguided))
        guess = self.source.function(lambda p: p.estimate(p.colour(p.white), 1.0))
        guide = NoiseGuide(model, self.goals, guess if self._alignment else None)
        for batch in model.batches(len(numbers)):
            shifts: Sequence[Tensor | None] = [None] * len(numbers[batch])
            if self.method == "noise":
                trials = guide.members(numbers[batch], self.unguided[batch])
                rains, shifts = [each.result for each in trials], [each.shift for each in trials]
                self.achieved[batch] = [trial.values for trial in trials]
                self.push[batch] = [float(trial.shift.norm()) for trial in trials]
            else:
                rains = list(self._guide_hours(numbers[batch], batch))
                self.achieved[batch] = [self._measure(rain) for rain in rains]
            for number, rain, shift in zip(numbers[batch], rains, shifts, strict=True):
                if self.method in ("noise", "transition"):  # The others promise no exact value.
                    self._check(number)
                yield rain.cpu().numpy(), shift

    def tail(self) -> Tail | str:
        """The weighted sample that gives the request's probability, or why there is none."""
        if len(self.requests) > 1:
            return f"it is given for one constraint on one place, and there are {len(self.goals)}"
        if not self.source.one_step:
            return "it needs a one-step sampler"
        level = self.goals[0].level
        tail = self._tail or self._rarities[0].tail(level)
        if not tail.probability(level).value:
            return "it is too small to estimate, as none of the members that were tried came as far"
        return tail

    def _level(self, index: int) -> float:
        request, values = self.requests[index], self.reference[:, index]
        asked = request.constraint
        if asked.chance is not None:
            if not self.source.one_step:
                raise InputError(f"{asked}: a chance can only be found with a one-step sampler")
            with progress_bar("finding the level of that chance"):
                self._tail = self._rarities[index].events.tail(chance=asked.chance)
            return self._tail.level(asked.chance)
        if asked.sigma is None:
            return next(x for x in (asked.target, asked.at_least, asked.at_most) if x is not None)
        if asked.sigma and not np.ptp(values):
            raise UnmetRequest(
                f"the scenario cannot be met: the {request} has no sigma, since every unguided "
                f"member gives {request.amount(values[0])}, which is the nearest value reached"
            )
        return float(values.mean() + asked.sigma * values.std(ddof=1))

    def _measure_unguided(self, count: int) -> tuple[np.ndarray, Tensor]:
        """The values (member, hour, request) of the rain up to each hour's end, and one member."""
        rollout, values = self.source.rollout, []
        ends = np.cumsum([block.leads for block in rollout.blocks])
        batches = [range(count)[batch] for batch in self.source.function().batches(count)]
        for rains in self.source.each(self.source.sample, batches):
            values += [[self._measure(rain[:end]) for end in ends] for rain in rains]
        return np.array(values), rains[0]

    def _guide_hours(self, numbers: range, batch: slice) -> Tensor:
        transition = Transition(self._alignment)
        named: dict[str, Method] = {"transition": transition, "prediff": fixed_scale}
        method = named[self.method] if isinstance(self.method, str) else self.method
        rain = guide_hours(
            self.source, numbers, method, self.goals, self._windows, self._by_hour[batch]
        )
        if method is transition:
            self.push[batch] = transition.push
        return rain

    def _measure(self, rain: Tensor) -> list[float]:
        return [
            measure(rain).item() if window.start < len(rain) else math.nan
            for measure, window in zip(self._measures, self._windows, strict=True)
        ]

    def _check(self, member: int) -> None:
        faults = [
            f"the {request} is to be {request.relation} {request.amount(goal.level)}, and the "
            f"nearest value reached is {request.amount(value)} (unguided: {unguided:.4g})"
            for request, goal, value, unguided in zip(
                self.requests, self.goals, self.achieved[member], self.unguided[member], strict=True
            )
            if goal.miss(value) > (TARGET_TOLERANCE if goal.is_target else BOUND_TOLERANCE)
        ]
        if faults:
            conflict = "; the constraints may be in conflict" if len(self.goals) > 1 else ""
            raise UnmetRequest(
                f"the scenario cannot be met by member {member}: {'; '.join(faults)}{conflict}"
            )

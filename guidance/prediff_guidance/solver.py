"""Finds the shift that meets some goals: gradients give directions, secant steps their lengths.

Each member has a search of its own. The searches advance together, so that the model runs in
batches, and none depends on the others.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prediff_guidance.goal import Goal

MAX_GRADIENTS, SECANT_STEPS = 30, 5
LEAST_PROGRESS, MAX_STALLS = 0.02, 8
LONGEST_STEP = 4.0  # along a direction of size 1
UPHILL = 0.15  # If no step helps, one may lose this share.
OVERSHOOT = 0.05  # A member may end this far inside a bound that it broke.


@dataclass(frozen=True)
class Trial:
    """A member's shift, its goals' values there, and whatever else the caller wants back."""

    shift: Tensor
    values: np.ndarray
    result: Any = None


@dataclass(frozen=True)
class Tangent:
    """How the goals' values respond to a shift.

    Attributes:
        values: The values (goal,) at which it was taken.
        directions: (goal, ...), each of size 1, or 0 if the goal has none.
        slopes: The change of each value along each direction, (goal, goal).
    """

    values: np.ndarray
    directions: Tensor
    slopes: np.ndarray

    @classmethod
    def along(cls, directions: Tensor, gradients: Tensor, values: np.ndarray) -> Tangent:
        """From the values' gradients (goal, ...) by the shift."""
        with torch.autocast(gradients.device.type, enabled=False):  # The networks may run in it.
            slopes = gradients.flatten(1) @ directions.flatten(1).T
        return cls(values, directions, slopes.cpu().numpy().astype(float))


# Yields a shift to get its trial, or a trial to get its tangent. Returns the best trial.
Search = Generator[Tensor | Trial, Any, Trial]


def solve(
    goals: Sequence[Sequence[Goal]],
    starts: Sequence[Trial],
    attempt: Callable[[list[int], Tensor], list[Trial]],
    differentiate: Callable[[list[int], Tensor], list[Tangent]],
    tolerance: float,
    first: Tangent | None = None,
) -> list[Trial]:
    """Each member's best trial, which may still miss a goal that is out of reach.

    Args:
        goals: The goals of each member.
        starts: Each member without a shift.
        attempt: Tries shifts (member, ...) on the members with the given indices.
        differentiate: Gives the tangents at such shifts.
        tolerance: The share by which a target may be missed.
        first: A tangent that all members try before they take one of their own.
    """
    searches = [_search(*each, tolerance, first) for each in zip(goals, starts, strict=True)]
    best = list(starts)
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        shifts, trials = dict[int, Tensor](), dict[int, Tensor]()
        for member, reply in replies.items():
            try:
                request = searches[member].send(reply)
            except StopIteration as end:
                best[member] = end.value
                continue
            if isinstance(request, Trial):
                trials[member] = request.shift
            else:
                shifts[member] = request
        replies = {}
        for asked, answer in ((shifts, attempt), (trials, differentiate)):
            if asked:
                answers = answer(list(asked), torch.stack(list(asked.values())))
                replies.update(zip(asked, answers, strict=True))
    return best


def _search(goals: Sequence[Goal], here: Trial, tolerance: float, first: Tangent | None) -> Search:
    def miss(trial: Trial) -> float:
        pairs = zip(goals, trial.values, strict=True)
        return sum(goal.miss(value) for goal, value in pairs if not goal.met(value, tolerance))

    best, stalls = here, 0
    active = np.array([goal.is_target for goal in goals])
    for _ in range(MAX_GRADIENTS):
        if not miss(best) or stalls == MAX_STALLS:
            break
        # A bound that was once broken stays active, or later steps would break it again.
        active |= [not goal.met(value, 0) for goal, value in zip(goals, here.values, strict=True)]
        trial = yield from _secant(goals, active, here, first or (yield here), tolerance)
        if trial is here and not first:
            break
        stalls = stalls + 1 if miss(trial) > (1 - LEAST_PROGRESS) * miss(best) else 0
        here, best, first = trial, min(best, trial, key=miss), None
    return best


def _secant(
    goals: Sequence[Goal], active: np.ndarray, here: Trial, tangent: Tangent, tolerance: float
) -> Search:
    """The best trial in the span of the active goals' directions, by Broyden's method.

    It may be a little worse than `here`, since the way to a jagged peak may first lead uphill.
    """
    chosen = np.flatnonzero(active).tolist()
    aims = np.array([goals[i].aim(here.values[i], tolerance) for i in chosen])
    # Rain responds about exponentially, so positive values are compared in asinh: a logarithm that
    # turns linear below its knee. Others are compared as they are.
    positive = (aims > 0) & (here.values[chosen] >= 0)
    knee = np.where(positive, 0.1 * aims, np.hypot(aims, here.values[chosen]) + 1e-12)

    def gap(trial: Trial) -> np.ndarray:
        wanted, reached = aims / knee, trial.values[chosen] / knee
        return np.where(positive, np.arcsinh(wanted) - np.arcsinh(reached), wanted - reached)

    bent = positive * tangent.values[chosen]
    scale = np.hypot(bent, knee)
    slopes = tangent.slopes[chosen][:, chosen] / scale[:, None]
    directions, longest, start, tried = tangent.directions[chosen], LONGEST_STEP, here, []
    for _ in range(SECANT_STEPS):
        left = gap(here)
        if not (np.isfinite(left).all() and np.isfinite(slopes).all()):
            break
        step = np.linalg.lstsq(slopes, left, rcond=1e-3)[0]
        if not step.any():
            break
        step *= min(longest / np.abs(step).max(), 1)
        trial = yield here.shift + torch.tensordot(directions.new_tensor(step), directions, 1)
        tried.append(trial)
        gained, expected = left - gap(trial), slopes @ step
        if gained @ expected > 0:
            slopes = slopes + np.outer(gained - expected, step) / (step @ step)
        if np.linalg.norm(gap(trial)) <= np.linalg.norm(left):
            here = trial
        else:
            longest = np.abs(step).max() * (0.7 if gained @ expected > 0 else 0.25)
        met = all(goals[i].met(here.values[i], tolerance) for i in chosen)
        if met and (np.abs(gap(here)) < OVERSHOOT).all():
            break
    if here is not start:
        return here
    worst = np.linalg.norm(gap(start)) + UPHILL
    return next((trial for trial in tried if np.linalg.norm(gap(trial)) < worst), start)

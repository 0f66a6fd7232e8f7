"""Guidance in the white noise of a one-step model, so that members stay members of the model.

Such a model is a function of independent standard normals w. For a linear measure a.w, the least
shift of w that meets a target lies along a, and gives an exact sample of the model conditioned on
that target. For rain, the gradient stands in for a, and the length is solved for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff_guidance.goal import Goal, Measure, gradient
from prediff_guidance.solver import Tangent, Trial, solve

PILOT_MEMBERS = range(10_000, 10_004)  # Their gradients give the direction that members share.
# That direction saves a gradient for each member. It will do if the mean cosine between those
# gradients is at least this, and one standard deviation changes the measure by at most this share.
LEAST_AGREEMENT, STEEPEST = 0.5, 0.6
STRETCHES = (-1.5, 2, -2.5, 3, -4)
LONGEST_SHIFT = 10.0  # standard deviations, besides the root of the number of goals


@dataclass(frozen=True)
class OneStep:
    """A model as a function of white noise.

    Attributes:
        white: From members' numbers to their standard normals (member, value).
        rain: From members' numbers and white noise to their rain (member, ...), differentiably.
            The numbers fix any randomness that is not in the white noise.
        batch_size: How many members are made at once.
        each: Maps a function over a list of batches, in order. It may run them side by side.

    Example:
        >>> def white(numbers):
        ...     streams = [torch.Generator().manual_seed(number) for number in numbers]
        ...     return torch.stack([torch.randn(9, generator=stream) for stream in streams])
        >>> model = OneStep(white, lambda numbers, white: white.exp())
        >>> model.values([torch.mean], range(5)).shape
        (5, 1)
    """

    white: Callable[[Sequence[int]], Tensor]
    rain: Callable[[Sequence[int], Tensor], Tensor]
    batch_size: int = 1
    each: Callable[..., Iterator[Any]] = map

    def batches(self, count: int) -> list[slice]:
        """The slices that cut `count` members into batches."""
        return [slice(n, n + self.batch_size) for n in range(0, count, self.batch_size)]

    @torch.no_grad()
    def values(
        self, measures: Sequence[Measure], numbers: Sequence[int], white: Tensor | None = None
    ) -> np.ndarray:
        """The measures (member, measure) of some members, by default with their own noise."""
        parts = []
        for batch in self.batches(len(numbers)):
            noise = self.white(numbers[batch]) if white is None else white[batch]
            parts.append(_numbers(_measured(measures, self.rain(numbers[batch], noise))))
        return np.concatenate(parts)

    def gradients(
        self, measures: Sequence[Measure], numbers: Sequence[int], white: Tensor
    ) -> tuple[np.ndarray, Tensor]:
        """Those values, and their gradients (member, measure, value) by the white noise."""

        @torch.enable_grad()
        def run(batch: slice) -> tuple[np.ndarray, Tensor]:
            """A function of its own, so that one batch's graph is freed before the next is made."""
            noise = white[batch].detach().requires_grad_()
            measured = _measured(measures, self.rain(numbers[batch], noise))
            return _numbers(measured), torch.stack([gradient(each, noise) for each in measured], 1)

        values, gradients = zip(*map(run, self.batches(len(numbers))), strict=True)
        return np.concatenate(values), torch.cat(gradients)

    def first_gradients(
        self, measures: Sequence[Measure], numbers: Sequence[int]
    ) -> tuple[np.ndarray, Tensor]:
        """`gradients` of ordinary members, or of ever wilder ones while a measure has none.

        Where most members are dry, only the rare wet ones show the way to more rain.
        """
        white = self.white(numbers)
        values, gradients = self.gradients(measures, numbers, white)
        for stretch in STRETCHES:
            lacking = ~gradients.any(2).any(0)
            if not lacking.any():
                break
            wilder_values, wilder = self.gradients(measures, numbers, stretch * white)
            values = np.where(lacking.tolist(), wilder_values, values)
            gradients = torch.where(lacking[:, None], wilder, gradients)
        return values, gradients


@dataclass(frozen=True)
class NoiseGuide:
    """Shifts each member's white noise until its rain meets the goals.

    Attributes:
        model: The model to guide.
        goals: What every member is to meet.
        estimator: A cheaper guess of the model, such as an alignment network, which then gives
            the direction that members share.
        tolerance: The share by which a target may be missed.

    Example:
        guide = NoiseGuide(model, [Goal(torch.mean, 3.0, 3.0)])
        rain = torch.stack([trial.result for trial in guide.members(range(4))])
    """

    model: OneStep
    goals: Sequence[Goal]
    estimator: OneStep | None = None
    tolerance: float = 0.009

    @torch.no_grad()
    def members(self, numbers: Sequence[int], unguided: np.ndarray | None = None) -> list[Trial]:
        """One batch of guided members, each with its shift, its values and its rain as `result`.

        `unguided` are their values (member, goal) without guidance, if those are known.
        """
        model, measures, white = self.model, self._measures, self.model.white(numbers)
        longest = LONGEST_SHIFT + len(measures) ** 0.5

        def attempt(rows: list[int], shifts: Tensor) -> list[Trial]:
            shifts = shifts.renorm(2, 0, longest)
            rain = model.rain([numbers[row] for row in rows], white[rows] + shifts)
            values = _numbers(_measured(measures, rain))
            return [Trial(*each) for each in zip(shifts, values, rain, strict=True)]

        def differentiate(rows: list[int], shifts: Tensor) -> list[Tangent]:
            found = model.gradients(measures, [numbers[row] for row in rows], white[rows] + shifts)
            return [self._tangent(*each) for each in zip(*found, strict=True)]

        unguided = model.values(measures, numbers, white) if unguided is None else unguided
        starts = [Trial(torch.zeros_like(white[0]), values) for values in unguided]
        pairs = (pair for values in unguided for pair in zip(self.goals, values, strict=True))
        best = starts
        if not all(goal.met(value, self.tolerance) for goal, value in pairs):
            shared, will_do = self._shared
            first = shared if will_do else None
            goals = [self.goals] * len(numbers)
            best = solve(goals, starts, attempt, differentiate, self.tolerance, first)
        unmoved = [row for row, trial in enumerate(best) if trial.result is None]
        if unmoved:
            made = attempt(unmoved, torch.zeros_like(white[unmoved]))
            for row, trial in zip(unmoved, made, strict=True):
                best[row] = trial
        return best

    @property
    def _measures(self) -> list[Measure]:
        return [goal.measure for goal in self.goals]

    @cached_property
    def _shared(self) -> tuple[Tangent, bool]:
        """The tangent of the average member, and whether single members are close to it."""
        model, count = self.estimator or self.model, len(PILOT_MEMBERS)
        values, gradients = model.first_gradients(self._measures, PILOT_MEMBERS)
        summed = unit(gradients).sum(0)
        agreement = (summed.square().sum(-1) - count) / (count * (count - 1))
        shared = Tangent.along(unit(summed), gradients.mean(0), values.mean(0))
        gentle = (shared.slopes.diagonal() <= STEEPEST * np.abs(shared.values)).all()
        return shared, bool(gentle and agreement.min() >= LEAST_AGREEMENT)

    def _tangent(self, values: np.ndarray, gradients: Tensor) -> Tangent:
        """A member's own, with a little of the shared one, since a dry member has no gradient."""
        shared = self._shared[0]
        own = Tangent.along(unit(unit(gradients) + 0.25 * shared.directions), gradients, values)
        dry = np.abs(own.slopes).sum(1) == 0
        slopes = np.where(dry[:, None], shared.slopes, own.slopes)
        return Tangent(np.where(dry, shared.values, values), own.directions, slopes)


def unit(vectors: Tensor) -> Tensor:
    """Scaled to length 1 along the last axis. Zero stays zero."""
    return F.normalize(vectors, dim=-1, eps=1e-30)


def _measured(measures: Sequence[Measure], rain: Tensor) -> list[Tensor]:
    return [torch.stack([measure(member) for member in rain]) for measure in measures]


def _numbers(measured: list[Tensor]) -> np.ndarray:
    return np.array([each.tolist() for each in measured], float).T

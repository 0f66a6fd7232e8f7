"""Draws a one-step model's rare members on purpose, and weighs them by how rare they are.

Along any direction u of the white noise, the position t = u.w is a standard normal that is
independent of the rest. So each member is a line of members, with known probabilities along it.

1. Choose u as the mean gradient of the measure among extreme members. If their gradients fall
   into groups, as for two storms that could each bring the rain, each group gives a u.
2. Try each of many members at one place on its line. That tells which lines are wet ones, and so
   ranks every point of every line by how extreme it should be.
3. Cut that ranking into strata of known probability, finest near the level asked for, and make one
   member from each.

The last step is stratified sampling, so a poor direction or ranking makes the estimate noisy, but
does not bias it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from prediff_guidance.goal import Measure
from prediff_guidance.noise import OneStep, unit
from prediff_guidance.tail import Tail

FIRST_LINE = 20_000  # Members from this number on are tried, which no ensemble has.
PROBES = range(FIRST_LINE - 6, FIRST_LINE)
SCOUTS, GRADIENTS = 24, 10  # With the probes, 16 directions: each gets two of 32 lines.
LINES_AT_ONCE, MOST_LINES, STRATA = 32, 128, 72
ENOUGH = 0.12  # No more lines are tried once their relative standard error is this small.
PROBE_POSITION = 4.7  # passed by about one member in a million
POSITIONS = np.arange(-4.5, 9, 0.02)

_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])


@dataclass(frozen=True)
class _Lines:
    """Members that were each tried once. A point's score is its position plus its line's bonus."""

    values: np.ndarray
    scores: np.ndarray
    bonuses: np.ndarray

    @classmethod
    def ranked(cls, positions: np.ndarray, values: np.ndarray) -> _Lines:
        """Only the order of the values is used, so the measure's scale and skew do not matter."""
        ordered = np.sort(values)
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
        normal, offsets = _quantile(ranks / len(values)), positions - positions.mean()
        slope = max(normal @ offsets / (offsets @ offsets), 0.25)
        scores = positions.mean() + normal / slope
        return cls(values, scores, scores - positions)

    def crossings(self, level: float | None, chance: float | None) -> np.ndarray:
        """Where each line should reach a level, or the level that has a chance."""
        if level is not None:
            return np.interp(level, np.sort(self.values), np.sort(self.scores)) - self.bonuses
        scores = np.linspace(-4, 24, 141)
        rarities = -np.log(_above(scores[:, None] - self.bonuses).mean(1) + 1e-300)
        return np.interp(-np.log(chance or 1), rarities, scores) - self.bonuses


@dataclass(frozen=True)
class RareEvents:
    """The tail of one measure, at the cost of 200 to 300 members however rare the event.

    Attributes:
        model: The model whose members are measured.
        measure: From one member's rain to one number, differentiably.
        sign: 1 for the tail of high values, and -1 for that of low ones.
        seed: Fixes the draws within the strata.

    Example:
        events = RareEvents(model, torch.mean)
        events.tail(level=12.0).probability(12.0)  # its chance, with an interval
        events.tail(chance=1e-3).level(1e-3)  # the mean that one member in 1,000 reaches
    """

    model: OneStep
    measure: Measure
    sign: int = 1
    seed: int = 0

    def tail(self, *, level: float | None = None, chance: float | None = None) -> Tail:
        """A weighted sample that is most exact near a `level`, or near the level of a `chance`."""
        level = None if level is None else self.sign * level
        directions, centre = self._aimed(level, chance)
        tried, values = np.empty(0), np.empty(0)
        for count in range(LINES_AT_ONCE, MOST_LINES + 1, LINES_AT_ONCE):
            numbers = range(FIRST_LINE + SCOUTS, FIRST_LINE + SCOUTS + count)
            new = centre + 0.7 * _normal_quantiles(LINES_AT_ONCE)
            tried = np.append(tried, new)
            values = np.append(values, self._run(numbers[-LINES_AT_ONCE:], directions, new)[0])
            lines = _Lines.ranked(tried, values)
            shares = _above(lines.crossings(level, chance)) + 1e-12
            if shares.std() / shares.mean() / count**0.5 < ENOUGH:
                break
        sources, positions, weights = self._strata(lines, shares.mean())
        values, claims = self._run([numbers[line] for line in sources], directions, positions)
        return Tail(self.sign * values, weights * claims, sources, len(numbers), self.sign)

    def reaches(self, level: float) -> bool:
        """A quick test, true only if the level's probability is about one in a million or more."""
        summed, at = None, np.array([PROBE_POSITION])
        for number in PROBES:
            found = self._unit_gradients([number])
            summed = found if summed is None else summed + found
            # The next member is tried, as a line must not depend on its own member's noise.
            if self._run([number + 1], unit(summed), at)[0][0] >= self.sign * level:
                return True
        return False

    def _aimed(self, level: float | None, chance: float | None) -> tuple[Tensor, float]:
        """The directions of members at the level, and the position where most lines reach it."""
        ordinary = self._unit_gradients(PROBES)
        numbers, first = range(FIRST_LINE, FIRST_LINE + SCOUTS), _grouped(ordinary)
        middle = 2.8 if chance is None else -float(_quantile(chance))
        positions = middle + 1.3 * _normal_quantiles(SCOUTS)
        lines = _Lines.ranked(positions, self._run(numbers, first, positions)[0])
        crossings = lines.crossings(level, chance).clip(-2, 7)
        best = np.argsort(crossings, kind="stable")[:GRADIENTS]
        chosen = [numbers[index] for index in best]
        found = self._unit_gradients(chosen, self._placed(chosen, first, crossings[best]))
        directions = _grouped(torch.cat([found, 0.6 * ordinary]))
        return directions, float(np.average(crossings, weights=_above(crossings)))

    def _strata(self, lines: _Lines, chance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line, position and weight of one draw from each stratum."""
        rarity = -float(_quantile(np.clip(chance, 1e-9, 0.99)))
        grid = np.linspace(-2.5, rarity + 1.5, 500)
        # Most strata lie near the level. The rest keep the whole curve, and the estimate, honest.
        near = np.exp(-0.5 * ((grid - rarity + 0.25) / 0.55) ** 2)
        share = np.cumsum(0.7 * near / near.sum() + 0.3 / len(grid))
        edges = np.r_[0, _above(np.interp(np.arange(STRATA - 1, 0, -1) / STRATA, share, grid)), 1]

        order = np.argsort(-(lines.bonuses[:, None] + POSITIONS), axis=None, kind="stable")
        sources, places = np.divmod(order, len(POSITIONS))
        mass = np.exp(-0.5 * POSITIONS**2)[places].cumsum()
        drawn = mass.searchsorted(
            mass[-1] * np.random.default_rng(self.seed).uniform(edges[:-1], edges[1:])
        )
        return sources[drawn], POSITIONS[places[drawn]], np.diff(edges)

    def _placed(self, numbers: Sequence[int], directions: Tensor, at: np.ndarray) -> Tensor:
        """The members' white noise, moved along their lines. They take the directions in turn."""
        white, own = self.model.white(numbers), directions[[n % len(directions) for n in numbers]]
        return white.addcmul(own, (white.new_tensor(at) - (white * own).sum(1))[:, None])

    def _run(
        self, numbers: Sequence[int], directions: Tensor, at: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of points on lines, signed so that higher is more extreme, and their claims.

        Lines of every direction could reach the same point. It counts for the directions along
        which it lies furthest out, by claims that average 1 over the directions.
        """

        def run(batch: slice) -> tuple[np.ndarray, list[float]]:
            white = self._placed(numbers[batch], directions, at[batch])
            far = white @ directions.T
            shares = (far * (1.5 * far.amax(1, keepdim=True) - 1.5).relu()).softmax(1).tolist()
            pairs = zip(numbers[batch], shares, strict=True)
            claims = [len(directions) * share[number % len(directions)] for number, share in pairs]
            return self.model.values([self.measure], numbers[batch], white)[:, 0], claims

        values, claims = zip(*self.model.each(run, self.model.batches(len(numbers))), strict=True)
        return self.sign * np.concatenate(values), np.concatenate(claims)

    def _unit_gradients(self, numbers: Sequence[int], white: Tensor | None = None) -> Tensor:
        if white is None:
            _, gradients = self.model.first_gradients([self.measure], numbers)
        else:
            _, gradients = self.model.gradients([self.measure], numbers, white)
        return self.sign * unit(gradients[:, 0])


def _grouped(gradients: Tensor) -> Tensor:
    """For each gradient, the mean direction of those that are like it, found by mean shift."""
    mean = gradients.sum(0)
    if not mean.any():  # Any direction gives a right answer.
        return unit(torch.ones_like(gradients))
    directions = unit(unit(gradients) + 0.1 * unit(mean))
    for _ in range(2):
        directions = unit((directions @ gradients.T).relu().pow(4) @ gradients)
    return directions


def _above(positions: np.ndarray) -> np.ndarray:
    """The probability that a standard normal is higher."""
    return torch.special.log_ndtr(torch.from_numpy(-positions)).exp().numpy()


def _normal_quantiles(count: int) -> np.ndarray:
    """In a mixed order, so that no direction has only near or only far positions."""
    return np.random.default_rng(0).permutation(_quantile((np.arange(count) + 0.5) / count))

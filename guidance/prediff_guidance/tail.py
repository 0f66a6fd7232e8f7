"""Probabilities and their intervals from members that were drawn with unequal chances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z95 = 1.96


class Probability(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Tail:
    """A weighted sample of one measure over a model's members.

    Attributes:
        values: The measure of each draw.
        weights: The probability that each stands for. They add up to 1.
        sources: Which of some independent members each was made from, counted from 0.
        count: How many such members there were.
        sign: 1 if high values are the extreme ones, and -1 if low values are.

    Example:
        >>> Tail.counted(np.array([1.0, 2.0, 3.0, 4.0])).probability(4).value
        0.25
    """

    values: np.ndarray
    weights: np.ndarray
    sources: np.ndarray
    count: int
    sign: int = 1

    @classmethod
    def counted(cls, values: np.ndarray, sign: int = 1) -> Tail:
        """From plain members, which all weigh the same."""
        count = len(values)
        return cls(values, np.full(count, 1 / count), np.arange(count), count, sign)

    def probability(self, level: float) -> Probability:
        """That a member is at least as extreme as `level`.

        The interval is Wilson's, for as many plain members as would give the same variance.
        """
        beyond = self.sign * self.values >= self.sign * level
        if beyond.all() or not beyond.any():
            return _wilson(float(beyond.any()), self.count)
        chance = min(float(self.weights @ beyond), 1 - 1e-9)
        rarer = beyond if chance < 0.5 else ~beyond
        shares = np.bincount(self.sources, self.weights * rarer, self.count)
        variance = max(self.count * shares.var(), 1e-6 * shares.sum() ** 2)
        return _wilson(chance, chance * (1 - chance) / variance)

    def level(self, chance: float) -> float:
        """The value that a member reaches with this probability."""
        order = np.argsort(-self.sign * self.values, kind="stable")
        weights = self.weights[order]
        middles = weights.cumsum() - weights / 2
        return float(np.interp(np.log(chance), np.log(middles), self.values[order]))


def _wilson(chance: float, count: float) -> Probability:
    pull = Z95**2 / count
    high = (chance + pull / 2 + np.sqrt(pull * (chance * (1 - chance) + pull / 4))) / (1 + pull)
    return Probability(chance, float(chance**2 / (1 + pull) / high), min(float(high), 1.0))

"""Whether the ensemble's uncertainty is true (accuracy), and how narrow it is (precision)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prediff.verification.comparison import Comparison, Statistics, total

INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass(frozen=True)
class Ranks:
    """The rank histogram, and the share of observations in each central interval of `INTERVALS`.

    An observation that ties with members is shared evenly among the ranks it could take, and rank
    r of M + 1 stands for probabilities from r / (M + 1) to (r + 1) / (M + 1). So a calibrated
    ensemble of any size covers exactly the nominal share. Pixels where the observation and all
    members are equal, which are the dry ones, are left out: they would make any model look
    calibrated. An interval that reaches past the outermost members is undefined, so 90% needs 19.

    Example:
        `verify(forecast, radar, [Ranks()])["coverage_90"]`
    """

    def statistics(self, comparison: Comparison) -> Statistics:
        ranks = comparison.size + 1
        below, tied = (
            compare(comparison.members, comparison.truth).sum(axis=0, dtype=np.int32)
            for compare in (np.less, np.equal)
        )
        table = np.bincount(tied * ranks + below, minlength=ranks**2).reshape(ranks, ranks)
        histogram = np.zeros(ranks)
        for ties in np.flatnonzero(table[:-1].any(axis=1)):
            histogram += np.convolve(table[ties], np.ones(ties + 1))[:ranks] / (ties + 1)
        return {"histogram": histogram}

    def finish(self, sums: Statistics) -> Statistics:
        histogram = sums["histogram"] / sums["histogram"].sum(-1, keepdims=True)
        ranks = histogram.shape[-1]
        low, high = (ends[:, None] for ends in _interval_ranks(ranks - 1))
        rank = np.arange(ranks)
        starts, ends = np.maximum(low, rank), np.minimum(high, rank + 1)
        inside = (ends - starts).clip(0, 1)
        coverage = histogram @ inside.T
        return {"rank_histogram": histogram, "coverage": coverage, "coverage_90": coverage[..., -1]}


@dataclass(frozen=True)
class Sharpness:
    """The mean width of the intervals of `Ranks`, and the members' mean entropy.

    The entropy is in bits, over the classes that the thresholds divide.

    Example:
        `verify(forecast, radar, [Sharpness((0.1, 1, 5))])["interval_width"]`
    """

    thresholds: tuple[float, ...]

    def statistics(self, comparison: Comparison) -> Statistics:
        size = comparison.size
        shares = np.arange(1, size + 1) / size
        bits = np.concatenate([[0], -shares * np.log2(shares)])
        reaching = [comparison.pixels(comparison.reaching(t)) for t in sorted(self.thresholds)]
        classes = [size - reaching[0], *(a - b for a, b in pairwise(reaching)), reaching[-1]]
        return {
            "count": np.asarray(comparison.count),
            "ranked": np.subtract(*comparison.ranked_errors),
            "entropy": total(
                np.array([np.bincount(c, minlength=size + 1) @ bits for c in classes])
            ),
        }

    def finish(self, sums: Statistics) -> Statistics:
        ranked = sums["ranked"] / sums["count"][..., None]
        rank = np.arange(1, ranked.shape[-1] + 1)
        low, high = (
            np.maximum(1 - np.abs(ends[:, None] - rank), 0) for ends in _interval_ranks(len(rank))
        )
        return {
            "interval_width": ranked @ (high - low).T,
            "entropy": sums["entropy"] / sums["count"],
        }


def _interval_ranks(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the intervals end, with the members at 1 to `size`; NaN if that is outside them."""
    low = np.round((1 - np.array(INTERVALS)) / 2 * (size + 1), 9)
    low[low < 1] = np.nan
    return low, size + 1 - low

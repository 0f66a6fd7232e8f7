"""Scores of the size of errors: CRPS, errors of the mean, and spread against error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from prediff.verification.comparison import Comparison, Statistics, total


@dataclass(frozen=True)
class Crps:
    """The continuous ranked probability score, in the units of the data. Lower is better.

    It is mean |x - y| - sum |x - x'| / 2K for M members x and the truth y. `crps_plain` has
    K = M^2 and scores the members as they stand. `crps` has K = M (M - 1): this fair estimator
    (Ferro 2014) does not favour large ensembles, but it assumes independent members and charges
    nothing for one far outlier, so do not rank strangers' forecasts by it. For one member both
    are the absolute error.

    Attributes:
        pool: The side of the blocks that are reduced first; keys then end as in `crps_avg4`.
        how: Whether blocks are averaged or maximised.

    Example:
        `verify(forecast, radar, [Crps(), Crps(4, "max")])["crps_max4"]`
    """

    pool: int = 1
    how: Literal["avg", "max"] = "avg"

    def statistics(self, comparison: Comparison) -> Statistics:
        pooled = comparison.pooled(self.pool, self.how)
        size, (above, below) = pooled.size, pooled.ranked_errors

        # As a sum of quantile losses no term is negative, so a huge member cancels nothing.
        def loss(levels: np.ndarray) -> np.ndarray:
            return 2 * (above @ (1 - levels) + below @ levels) / size

        plain = loss((np.arange(size) + 0.5) / size)
        fair = loss(np.linspace(0, 1, size)) if size > 1 else plain
        return {"count": np.asarray(pooled.count), "fair": fair, "plain": plain}

    def finish(self, sums: Statistics) -> Statistics:
        suffix = f"_{self.how}{self.pool}" if self.pool > 1 else ""
        return {
            f"crps{suffix}": sums["fair"] / sums["count"],
            f"crps_plain{suffix}": sums["plain"] / sums["count"],
        }


@dataclass(frozen=True)
class GaussianCrps:
    """The CRPS of a normal distribution with the members' mean and sample deviation.

    Example:
        `verify(forecast, radar, [GaussianCrps()])["crps_gaussian"]`
    """

    def statistics(self, comparison: Comparison) -> Statistics:
        error = torch.from_numpy(np.abs(comparison.truth - comparison.mean)).double()
        deviation = torch.from_numpy(comparison.variance).double().sqrt()
        z = error / (2**0.5 * deviation).clamp_min(1e-100)
        crps = error * z.erf() + deviation * (2**0.5 * (-z.square()).exp() - 1) / np.pi**0.5
        return {"count": np.asarray(comparison.count), "sum": crps.sum().numpy()}

    def finish(self, sums: Statistics) -> Statistics:
        return {"crps_gaussian": sums["sum"] / sums["count"]}


@dataclass(frozen=True)
class Errors:
    """Errors of the ensemble mean and of single members, and the members' spread.

    `spread_error` is sqrt((M + 1) / M * variance / mse), which is 1 for a calibrated ensemble of
    any size (Fortin et al. 2014).

    Example:
        `verify(forecast, radar, [Errors()])["rmse"]`
    """

    def statistics(self, comparison: Comparison) -> Statistics:
        error, size = comparison.mean - comparison.truth, comparison.size
        variance = total(comparison.variance)
        undefined = 0.0 if size > 1 or not comparison.count else np.nan
        return {
            "count": np.asarray(comparison.count),
            "forecast": total(comparison.mean),
            "observed": total(comparison.truth),
            "absolute": total(np.abs(error)),
            "squared": total(np.square(error)),
            "member_absolute": np.sum(comparison.ranked_errors) / size,
            "scatter": variance * (size - 1) / size,
            "variance": variance + undefined,
            "expected_squared": variance * (size + 1) / size + undefined,
        }

    def finish(self, sums: Statistics) -> Statistics:
        count = sums["count"]
        return {
            "pixels": count,
            "mae": sums["absolute"] / count,
            "mse": sums["squared"] / count,
            "rmse": np.sqrt(sums["squared"] / count),
            "mean_error": (sums["forecast"] - sums["observed"]) / count,
            "mean_ratio": sums["forecast"] / sums["observed"],
            "mae_members": sums["member_absolute"] / count,
            "mse_members": (sums["squared"] + sums["scatter"]) / count,
            "variance": sums["variance"] / count,
            "spread_error": np.sqrt(sums["expected_squared"] / sums["squared"]),
        }


@dataclass(frozen=True)
class MeanOf:
    """Your own function of the members and the truth, averaged over pixels.

    Attributes:
        name: The score's key.
        function: Takes one lead's members (member, pixel) and truth (pixel,) at the valid pixels,
            and returns a value for each pixel, or their mean.

    Example:
        `MeanOf("best_error", lambda members, truth: abs(members - truth).min(0))`
    """

    name: str
    function: Callable[[np.ndarray, np.ndarray], Any]

    def statistics(self, comparison: Comparison) -> Statistics:
        count, mean = comparison.count, np.float64(0)
        if count:  # Copies, since the other scores read the same arrays.
            values = self.function(comparison.members.copy(), comparison.truth.copy())
            mean = np.asarray(values, np.float64).mean()
        return {"count": np.asarray(count), "sum": np.asarray(mean * count)}

    def finish(self, sums: Statistics) -> Statistics:
        return {self.name: sums["sum"] / sums["count"]}

"""Scores of the size of errors: CRPS, errors of the mean, and spread against error."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from prediff.verification.comparison import Comparison, Statistics, total


@dataclass(frozen=True)
class Crps:
    """mean |x - y| - sum |x - x'| / 2K, where K is M (M - 1) for `crps` and M^2 for `crps_plain`.

    The first is the fair estimator (Ferro 2014). For one member both are the absolute error. With
    a `pool`, blocks are averaged or maximised first, and keys end as in `crps_avg4`.
    """

    pool: int = 1
    how: Literal["avg", "max"] = "avg"

    def statistics(self, comparison: Comparison) -> Statistics:
        pooled = comparison.pooled(self.pool, self.how)
        size = pooled.size
        half_differences = pooled.ranked_sums @ (2 * np.arange(size) - size + 1)
        return {
            "count": np.asarray(pooled.count),
            "fair": pooled.absolute_error - half_differences / max(size * (size - 1), 1),
            "plain": pooled.absolute_error - half_differences / size**2,
        }

    def finish(self, sums: Statistics) -> Statistics:
        suffix = f"_{self.how}{self.pool}" if self.pool > 1 else ""
        return {
            f"crps{suffix}": sums["fair"] / sums["count"],
            f"crps_plain{suffix}": sums["plain"] / sums["count"],
        }


@dataclass(frozen=True)
class GaussianCrps:
    """The CRPS of a normal distribution with the members' mean and sample deviation."""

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
            "member_absolute": comparison.absolute_error,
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

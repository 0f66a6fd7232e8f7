"""Scores of whether rain is at or above thresholds. Each has one value a threshold."""

from dataclasses import dataclass

import numpy as np

from prediff.verification.comparison import Comparison, Statistics, pool


@dataclass(frozen=True)
class Contingency:
    """CSI, POD, FAR, frequency bias and HSS, from counts pooled over everything seen.

    Plain keys judge the ensemble mean, and those ending in `_members` single members. `csi_mean`
    (CSI-M) is the mean over the thresholds that were forecast or observed at all. With a `pool`,
    each field is first reduced to the maxima of blocks, and keys end as in `csi_mean_pool4`.

    Example:
        `verify(forecast, radar, [Contingency((1, 5))])["csi"]` has the CSI at 1 and 5 mm/h.
    """

    thresholds: tuple[float, ...]
    pool: int = 1

    def statistics(self, comparison: Comparison) -> Statistics:
        blocks = comparison.pooled(self.pool, "max")
        mean = blocks.pixels(pool(comparison.mean_map, self.pool, np.maximum))
        of_mean, of_members = [], []
        for threshold in self.thresholds:
            observed, forecast = blocks.truth >= threshold, mean >= threshold
            reaching = blocks.pixels(blocks.reaching(threshold))
            shared = [int(np.count_nonzero(observed)), blocks.count]
            of_mean.append(
                [np.count_nonzero(forecast & observed), np.count_nonzero(forecast), *shared]
            )
            counts = [int(each.sum(dtype=np.int64)) for each in (reaching * observed, reaching)]
            of_members.append([*counts, *(blocks.size * count for count in shared)])
        return {"mean": np.array(of_mean, np.int64), "members": np.array(of_members, np.int64)}

    def finish(self, sums: Statistics) -> Statistics:
        scores: Statistics = {}
        for kind, counts in sums.items():
            hits, forecast, observed, count = np.moveaxis(counts.astype(np.float64), -1, 0)
            by_chance = forecast * observed / count
            csi = hits / (forecast + observed - hits)
            table = {
                "csi": csi,
                "csi_mean": np.nansum(csi, axis=-1) / np.isfinite(csi).sum(axis=-1),
                "pod": hits / observed,
                "far": 1 - hits / forecast,
                "frequency_bias": forecast / observed,
                "hss": 2 * (hits - by_chance) / (forecast + observed - 2 * by_chance),
            }
            suffix = "_members" * (kind == "members") + f"_pool{self.pool}" * (self.pool > 1)
            scores |= {name + suffix: value for name, value in table.items()}
        return scores


@dataclass(frozen=True)
class Probabilities:
    """Judges the share of members at or above each threshold as a probability.

    `brier` is the mean of (p - o)^2, and `brier_fair` takes off p (1 - p) / (M - 1). `reliability`
    is the observed frequency where 0, 1, ... M members agreed, in `reliability_count` pixels.

    Example:
        `verify(forecast, radar, [Probabilities((1, 5))])["brier"]`
    """

    thresholds: tuple[float, ...]

    def statistics(self, comparison: Comparison) -> Statistics:
        table = []
        for threshold in self.thresholds:
            reaching = comparison.pixels(comparison.reaching(threshold))
            where_observed = reaching[comparison.truth >= threshold]
            table.append(
                [np.bincount(x, minlength=comparison.size + 1) for x in (reaching, where_observed)]
            )
        return {"table": np.array(table, np.int64)}

    def finish(self, sums: Statistics) -> Statistics:
        issued, events = np.moveaxis(sums["table"].astype(np.float64), -2, 0)
        non_events, count, size = issued - events, issued.sum(-1), issued.shape[-1] - 1
        p = np.arange(size + 1) / size
        brier = (events @ (1 - p) ** 2 + non_events @ p**2) / count
        # The chance that an event had a higher probability than a non-event, with ties halved.
        ranked_right = (events * (non_events.cumsum(-1) - non_events / 2)).sum(-1)
        return {
            "brier": brier,
            "brier_fair": brier - issued @ (p * (1 - p)) / max(size - 1, 1) / count,
            "roc_area": ranked_right / (events.sum(-1) * non_events.sum(-1)),
            "reliability": events / issued,
            "reliability_count": sums["table"][..., 0, :],
        }

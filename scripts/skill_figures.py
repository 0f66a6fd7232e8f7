"""The figures of the skill benchmark: sums for one window, and ratios of summed sums."""

import numpy as np

from prediff.evaluation.radar import RAIN
from prediff.verification import Contingency, Crps, Errors
from prediff.verification.comparison import Comparison, pool

TOTAL_BLOCK, WET_TOTAL = 32, 0.1
PROBABILITY_EDGES = (0.1, 0.3, 0.5, 0.7)


def statistics(
    members: np.ndarray, truth: np.ndarray, defined: np.ndarray, inflow: np.ndarray, minutes: float
) -> dict:
    """From members (member, lead, y, x), and the truth and two masks (lead, y, x)."""
    members, truth = RAIN.for_scoring(np.nan_to_num(members)), RAIN.for_scoring(truth)
    flowing = inflow & np.isfinite(truth)
    sums = inflow_statistics((members >= 1).mean(0, np.float32)[flowing], truth[flowing] >= 1)
    truth = np.where(defined, truth, np.nan)
    seen, half = np.isfinite(truth), len(truth) // 2

    scores = {
        "pixel": Crps(),
        "peak": Crps(16, "max"),
        "error": Errors(),
        "hits": Contingency((1, 5)),
    }
    leads = [Comparison(members[:, lead], truth[lead]) for lead in range(len(truth))]
    each = {name: [score.statistics(lead) for lead in leads] for name, score in scores.items()}
    crps = np.array([lead["fair"] for lead in each["pixel"]])
    times = np.linspace(0, minutes, len(crps) + 1)[1:]
    sums |= {
        "crps": crps.sum(),
        "crps, first lead": crps[0],
        **{
            f"crps, {at:.0f} min": np.interp(at, times, crps)
            for at in np.linspace(0, minutes, 4)[1:]
        },
        "crps, 16-pixel maxima": sum(lead["fair"] for lead in each["peak"]),
        "hits": sum(lead["mean"] for lead in each["hits"]),
        **{
            k: sum(lead[k] for lead in each["error"])
            for k in ("forecast", "observed", "squared", "expected_squared")
        },
    }

    members, truth = members * seen, np.nan_to_num(truth)
    totals, true_totals = (pool(x.sum(-3), TOTAL_BLOCK, np.add) for x in (members, truth))
    sums["crps, 32-pixel totals"] = Crps().statistics(Comparison(totals, true_totals))["fair"]
    # Chosen by members and truth alike, so that a calibrated ensemble gives 1 / (members + 1).
    wet = np.maximum(totals.max(0), true_totals) >= WET_TOTAL * TOTAL_BLOCK**2 * len(truth)
    sums |= {"above": (true_totals > totals.max(0))[wet].sum(), "wet blocks": wet.sum()}
    for rate in (50, 100):
        sums[f"first {rate}"] = np.array(
            [(members[:, 0] >= rate).sum() / len(members), (truth[0] >= rate).sum()]
        )

    late = truth[half:]
    level = np.quantile(late[late > 0], 0.9) if late.any() else np.inf
    sums["cores"] = np.array([cores(members[:, half:] > level) / len(members), cores(late > level)])
    return sums


def cores(mask: np.ndarray) -> np.ndarray:
    """The area of a mask (..., y, x), and the length of its edge."""
    edges = sum(np.count_nonzero(np.diff(mask, axis=axis)) for axis in (-2, -1))
    return np.array([np.count_nonzero(mask), edges], float)


def inflow_statistics(probability: np.ndarray, observed: np.ndarray) -> dict:
    classes, count = np.digitize(probability, PROBABILITY_EDGES), len(PROBABILITY_EDGES) + 1
    return {
        "inflow": np.array(
            [np.bincount(classes, w, count) for w in (probability, observed, None)], float
        )
    }


def figures(sums: dict, peer: dict | None = None) -> dict[str, float]:
    """CRPS is relative to the peer's, and amounts to those observed."""
    (area, edge), (true_area, true_edge) = sums["cores"]
    hits, forecast, observed, _ = sums["hits"].T
    issued, happened, pixels = sums["inflow"]
    return {
        **{key: sums[key] / peer[key] for key in sums if peer and key.startswith("crps")},
        "spread/error": np.sqrt(sums["expected_squared"] / sums["squared"]),
        "mean rain": sums["forecast"] / sums["observed"],
        **dict(zip(("csi 1", "csi 5"), hits / (forecast + observed - hits), strict=True)),
        "core area": area / true_area,
        "raggedness": (edge / area) / (true_edge / true_area),
        "totals above all members, %": 100 * sums["above"] / sums["wet blocks"],
        **{f"first lead, area of {rate}": np.divide(*sums[f"first {rate}"]) for rate in (50, 100)},
        "inflow, frequency of 1 mm/h": issued.sum() / happened.sum(),
        **{
            f"inflow, class {index + 1}, {name}": values[index] / pixels[index]
            for index in range(len(pixels))
            for name, values in (("forecast", issued), ("observed", happened))
        },
    }

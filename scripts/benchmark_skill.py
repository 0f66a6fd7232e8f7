"""A model and pysteps STEPS side by side, one hour ahead, on the pixels where both are defined.

python scripts/benchmark_skill.py RADAR_FOLDER [--model DIR] [--starts 3] [--members 20]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from prediff import load_forecaster
from prediff.evaluation.contestants import from_forecaster
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.referee import ask
from prediff.verification import (
    WAVELENGTHS,
    Contingency,
    Crps,
    EnsembleMetric,
    Errors,
    Probabilities,
    Ranks,
    Spectrum,
)

SCORES = [
    Crps(),
    Errors(),
    Ranks(),
    Contingency((1, 5, 10)),
    Probabilities((1, 10)),
    Spectrum(floor=0.1),
]
SMALL_SCALES = np.array(WAVELENGTHS) < 8


def far_from_rain(members: np.ndarray) -> np.ndarray:
    """Pixels (lead, y, x) over 10 pixels away from any rain in any member."""
    dry = (~(members > 0).any(axis=0)).astype(np.uint8)
    return np.stack(
        [cv2.distanceTransform(d, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > 10 for d in dry]
    )


def figures(metric: EnsembleMetric) -> dict[str, float]:
    overall, by_lead = metric.compute(), metric.by_lead()
    small, observed = (
        by_lead[key][-1, SMALL_SCALES].sum() for key in ("log_spectrum", "log_spectrum_observed")
    )
    return {
        "crps": float(overall["crps"]),
        "first-lead crps": by_lead["crps"][0],
        "last-lead crps": by_lead["crps"][-1],
        "spread/error": float(overall["spread_error"]),
        "mean/observed": float(overall["mean_ratio"]),
        "small-scale variance/observed": small / observed,
        "90% coverage": float(overall["coverage_90"]),
        "csi 1": overall["csi"][0],
        "csi 5": overall["csi"][1],
        "brier 1": overall["brier"][0],
        "brier 10": overall["brier"][1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--lead", type=float, default=60)
    options = parser.parse_args()
    names = {"model": options.model, "steps": "steps"}
    contestants = {key: from_forecaster(load_forecaster(name), RAIN) for key, name in names.items()}

    rows = {}
    for event in radar_task(options.data, starts=options.starts, lead=options.lead).events:
        metrics: dict[str, EnsembleMetric] = {}
        stray = far_pixels = 0
        for window in event.windows():
            forecasts = {
                key: RAIN.for_scoring(ask(each, window, options.members, 0))
                for key, each in contestants.items()
            }
            defined = np.isfinite(
                window.context.values[-1] + window.truth + sum(forecasts.values()).sum(0)
            )
            truth = np.where(defined, RAIN.for_scoring(window.truth), np.nan)
            for key, forecast in forecasts.items():
                metrics.setdefault(key, EnsembleMetric(SCORES, *forecast.shape[:2])).update(
                    forecast, truth
                )
            far = far_from_rain(forecasts["steps"]) & defined
            stray += np.count_nonzero(forecasts["model"][:, far] >= 0.2)
            far_pixels += options.members * np.count_nonzero(far)
        for key, metric in metrics.items():
            rows[key, event.factors["source"][:24], event.id] = figures(metric)
        rows["model", event.factors["source"][:24], event.id]["stray rain %"] = (
            100 * stray / max(far_pixels, 1)
        )

    table = pd.DataFrame(rows).T.rename_axis(["model", "source", "event"])
    ratios = (table.loc["model"] / table.loc["steps"]).filter(like="crps").add_suffix(" / STEPS'")
    by_event = ratios.join(table.loc["model"].loc[:, "spread/error":])
    with pd.option_context("display.precision", 3):
        print("By event", by_event.droplevel("source").to_string(), sep="\n")
        print("\nBy source", by_event.groupby("source").mean().iloc[:, :6].to_string(), sep="\n")
        print(
            "\nMean over events",
            ratios.mean().to_string(),
            table.groupby("model").mean().T,
            sep="\n",
        )


if __name__ == "__main__":
    main()

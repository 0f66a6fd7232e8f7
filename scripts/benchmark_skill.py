"""A model and pysteps STEPS side by side, on the pixels where both are defined.

python scripts/benchmark_skill.py RADAR_FOLDER [--model DIR] [--starts 3] [--members 20]
    [--lead 60] [--keep FOLDER]

With --keep, STEPS' forecasts are saved, and used again by later runs with the same options and by
`prediff evaluate --forecasts FOLDER`.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from einops import reduce

from prediff import load_forecaster
from prediff.atomic import atomic_write
from prediff.evaluation.candidates import Candidate, from_forecaster
from prediff.evaluation.evaluator import ask
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.task import Event, Window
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
    Spectrum(),
    Spectrum(floor=0.1),
]
DOWN_TO_4_PIXELS = np.array(WAVELENGTHS) >= 4
BLOCK = 64


def far_from_rain(members: np.ndarray) -> np.ndarray:
    """Pixels (lead, y, x) over 10 pixels away from any rain in any member."""
    dry = (~(members > 0).any(axis=0)).astype(np.uint8)
    return np.stack(
        [cv2.distanceTransform(d, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > 10 for d in dry]
    )


def kept_forecast(steps: Candidate, window: Window, members: int, keep: Path | None) -> np.ndarray:
    if keep is None:
        return ask(steps, window, members, 0)
    if not (path := keep / f"{window.id}.npy").exists():
        with atomic_write(path) as temporary:
            np.save(temporary, ask(steps, window, members, 0))
    return np.load(path)


def block_totals(rates: np.ndarray, defined: np.ndarray) -> np.ndarray:
    """Sums (..., 1, row, column) over all leads and the defined pixels of each block."""
    rows, columns = (size // BLOCK * BLOCK for size in defined.shape[1:])
    totals = np.where(defined, rates, 0).sum(-3)[..., :rows, :columns]
    return reduce(totals, "... (h a) (w b) -> ... 1 h w", "mean", a=BLOCK, b=BLOCK)


def log_change(rates: np.ndarray, defined: np.ndarray) -> float:
    """How much log rain differs from one lead to the next, which flicker would raise."""
    return np.abs(np.diff(np.log1p(2 * rates), axis=0))[defined[1:] & defined[:-1]].sum()


def figures(metric: EnsembleMetric, totals: EnsembleMetric) -> dict[str, float]:
    overall, by_lead = metric.compute(), metric.by_lead()
    spectrum = (by_lead["spectrum"][-1] / by_lead["spectrum_observed"][-1])[DOWN_TO_4_PIXELS]
    log_spectrum = by_lead["log_spectrum"][-1] / by_lead["log_spectrum_observed"][-1]
    return {
        "crps": float(overall["crps"]),
        "first-lead crps": by_lead["crps"][0],
        "last-lead crps": by_lead["crps"][-1],
        "spread/error": float(overall["spread_error"]),
        "mean/observed": float(overall["mean_ratio"]),
        "last-lead mean/observed": by_lead["mean_ratio"][-1],
        "block spread/error": float(totals.compute()["spread_error"]),
        "frequency 10/observed": overall["frequency_bias_members"][2],
        "least band/observed": np.nanmin(spectrum),
        "most band/observed": np.nanmax(spectrum),
        "least log band/observed": np.nanmin(log_spectrum[DOWN_TO_4_PIXELS]),
        "most log band/observed": np.nanmax(log_spectrum[DOWN_TO_4_PIXELS]),
        "90% coverage": float(overall["coverage_90"]),
        "csi 1": overall["csi"][0],
        "csi 5": overall["csi"][1],
        "brier 1": overall["brier"][0],
        "brier 10": overall["brier"][1],
    }


def judge(
    event: Event, model: Candidate, steps: Candidate, members: int, keep: Path | None
) -> tuple[dict[str, dict[str, float]], dict[str, EnsembleMetric]]:
    metrics: dict[str, EnsembleMetric] = {}
    totals = {key: EnsembleMetric([Errors()], members, 1) for key in ("model", "steps")}
    stray = far_pixels = change = true_change = 0.0
    for window in event.windows():
        forecasts = {
            "model": RAIN.for_scoring(ask(model, window, members, 0)),
            "steps": RAIN.for_scoring(kept_forecast(steps, window, members, keep)),
        }
        defined = np.isfinite(
            window.context.values[-1] + window.truth + sum(forecasts.values()).sum(0)
        )
        truth = np.where(defined, RAIN.for_scoring(window.truth), np.nan)
        for key, forecast in forecasts.items():
            metric = metrics.setdefault(key, EnsembleMetric(SCORES, *forecast.shape[:2]))
            metric.update(forecast, truth)
            totals[key].update(block_totals(forecast, defined), block_totals(truth, defined))
        far = far_from_rain(forecasts["steps"]) & defined
        stray += np.count_nonzero(forecasts["model"][:, far] >= 0.2)
        far_pixels += members * np.count_nonzero(far)
        change += np.mean([log_change(member, defined) for member in forecasts["model"][:4]])
        true_change += log_change(truth, defined)
    rows = {key: figures(metric, totals[key]) for key, metric in metrics.items()}
    rows["model"]["stray rain %"] = 100 * stray / max(far_pixels, 1)
    rows["model"]["change a lead/observed"] = change / true_change
    return rows, metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--lead", type=float, default=60)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    model, steps = (from_forecaster(load_forecaster(n), RAIN) for n in (options.model, "steps"))

    np.seterr(divide="ignore", invalid="ignore")  # A dry event has no ratios.
    task, rows, by_lead, bands = (
        radar_task(options.data, starts=options.starts, lead=options.lead),
        {},
        [],
        [],
    )
    for event in task.events:
        judged, metrics = judge(event, model, steps, options.members, options.keep)
        rows |= {(key, event.factors["source"][:24], event.id): row for key, row in judged.items()}
        own, peer = (metrics[key].by_lead() for key in ("model", "steps"))
        minutes = np.linspace(0, options.lead, len(own["crps"]) + 1)[1:]
        by_lead.append(np.interp(task.lead_minutes, minutes, own["crps"] / peer["crps"]))
        bands.append(
            [own[key][-1] / own[f"{key}_observed"][-1] for key in ("spectrum", "log_spectrum")]
        )

    table = pd.DataFrame(rows).T.rename_axis(["model", "source", "event"])
    table = table.replace(np.inf, np.nan)
    ratios = (table.loc["model"] / table.loc["steps"]).filter(like="crps").add_suffix(" / STEPS'")
    by_event = ratios.join(table.loc["model"].loc[:, "spread/error":])
    spectra = np.exp(np.nanmean(np.log(bands), 0))
    sections = {
        "By event": by_event.droplevel("source").T,
        "By source": by_event.groupby("source").mean().iloc[:, :8].T,
        "CRPS / STEPS' by lead": pd.DataFrame([np.mean(by_lead, 0)], columns=task.lead_minutes),
        "Last lead's variance / observed by wavelength, geometric mean over events": pd.DataFrame(
            spectra, ["rain", "log rain"], np.round(WAVELENGTHS, 1)
        ),
        "Mean over events": ratios.mean(),
        "Both models": table.groupby("model").mean().T,
    }
    for title, section in sections.items():
        print(title, section.round(4).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()

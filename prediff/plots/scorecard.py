"""Entries of results files as pictures: one model in full, or several side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from prediff.plots.maps import NO_COVERAGE

RELIABLE_PIXELS = 100  # Probabilities issued less often than this are too noisy to show.
ACCURACY_LABELS = "Accuracy plot", "central interval", "share of observations inside"
RELIABILITY_LABELS = "forecast probability", "observed frequency"
MAP_TITLES = {
    "context": "Last context frame",
    "truth": "Truth, last lead",
    "mean": "Ensemble mean",
    "spread": "Spread",
}


def draw_scorecard(results: dict[str, Any], model: dict[str, Any]) -> Figure:
    protocol, axes = results["protocol"], results["axes"]
    figure = Figure((13, 9.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 1)).flat
    crps, csi, spectrum, accuracy, reliability, ranks = top.subplots(2, 3).flat

    for panel, key, title in (
        (crps, "crps", f"CRPS ({protocol['units']})"),
        (csi, "csi_mean", "CSI-M"),
    ):
        panel.plot(protocol["lead_minutes"], _floats(model["by_lead"][key]), marker="o")
        panel.set(title=f"{title} by lead", xlabel="lead (min)")
        panel.set_ylim(bottom=0)

    for key, label in (("spectrum_observed", "observed"), ("spectrum", "members")):
        power = _floats(model["by_lead"][key][-1])
        spectrum.plot(
            np.array(axes["wavelengths"])[power > 0], power[power > 0], marker=".", label=label
        )
    spectrum.set(
        title="Spectrum at the last lead",
        xlabel="wavelength (pixels)",
        ylabel="variance in the band",
    )
    if np.nansum(power) > 0:
        spectrum.set(xscale="log", yscale="log")
    spectrum.legend()

    _diagonal(accuracy, *ACCURACY_LABELS)
    accuracy.plot(axes["intervals"], _floats(model["coverage"]), marker="o")

    _diagonal(reliability, "Reliability", *RELIABILITY_LABELS)
    for threshold, shares, counts in zip(
        protocol["thresholds"], model["reliability"], model["reliability_count"], strict=True
    ):
        _reliability(reliability, shares, counts, label=f"≥ {threshold:g}")
    reliability.legend(fontsize=8)

    histogram = _floats(model["rank_histogram"])
    ranks.bar(np.arange(len(histogram)), histogram)
    ranks.axhline(1 / len(histogram), color="grey", linestyle="--")
    ranks.locator_params(axis="x", integer=True)
    ranks.set(title="Rank histogram", xlabel="members below the observation")

    if model["maps"]:
        maps = {title: _floats(model["maps"][key]) for key, title in MAP_TITLES.items()}
        observed = np.nan_to_num(list(maps.values())[:2])  # One scale for all models.
        norm = PowerNorm(0.5, 0, max(float(np.quantile(observed, 0.999)), 1e-3))
        panels = bottom.subplots(1, len(maps))
        for panel, (title, field) in zip(panels, maps.items(), strict=True):
            image = panel.imshow(
                field, cmap=colormaps["YlGnBu"].with_extremes(bad=NO_COVERAGE), norm=norm
            )
            panel.set(title=title, xticks=[], yticks=[])
        bottom.colorbar(image, ax=panels, label=protocol["units"], extend="max")
    return figure


def draw_comparison(entries: Sequence[tuple[str, dict[str, Any], dict[str, Any]]]) -> Figure:
    """From each model's name, results file and scores, all of one protocol."""
    protocol = entries[0][1]["protocol"]
    figure, level = Figure((13, 4.8), layout="constrained"), 1
    crps, accuracy, reliability = figure.subplots(1, 3)
    crps.set(title=f"CRPS ({protocol['units']}) by lead", xlabel="lead (min)")
    _diagonal(accuracy, *ACCURACY_LABELS)
    title = f"Reliability at {protocol['thresholds'][level]:g}"
    _diagonal(reliability, title, *RELIABILITY_LABELS)
    for index, (name, results, model) in enumerate(entries):
        colour = f"C{index}"
        label = name.replace("$", r"\$")
        crps.plot(
            protocol["lead_minutes"],
            _floats(model["by_lead"]["crps"]),
            ".-",
            color=colour,
            label=f" {label}",
        )
        accuracy.plot(results["axes"]["intervals"], _floats(model["coverage"]), ".-", color=colour)
        if len(model["rank_histogram"]) > 2:
            shares, counts = model["reliability"][level], model["reliability_count"][level]
            _reliability(reliability, shares, counts, color=colour)
    crps.set_ylim(bottom=0)
    figure.legend(loc="outside lower center", ncols=min(len(entries), 5))
    return figure


def _reliability(axes: Axes, shares: list[Any], counts: list[int], **style: Any) -> None:
    enough = np.array(counts) >= RELIABLE_PIXELS
    axes.plot(np.linspace(0, 1, len(counts))[enough], _floats(shares)[enough], marker=".", **style)


def _diagonal(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    axes.set(title=title, xlabel=across, ylabel=up)


def _floats(values: list[Any]) -> np.ndarray:
    return np.array(values, float)

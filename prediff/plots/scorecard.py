"""Small plots of the scores in results files, one figure each, so that a page can reflow them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from prediff.plots.colours import NO_COVERAGE

Json = dict[str, Any]
Plots = Iterator[tuple[str, Figure]]
RELIABLE_PIXELS = 100  # Probabilities issued less often than this are too noisy to show.
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}
MAP_TITLES = {
    "context": "Last context frame",
    "truth": "Truth, last lead",
    "member": "One member",
    "mean": "Ensemble mean",
    "spread": "Spread",
}


def line_style(index: int) -> tuple[str, str]:
    """The colour and marker of the model at this place on a board."""
    return to_hex(f"C{index % 10}"), list(MARKERS)[index // 10 % len(MARKERS)]


def comparison_plots(results: Json, models: Sequence[tuple[int, Json]]) -> Plots:
    """Titles and figures with a line for each model, given as its place and its scores."""
    protocol = results["protocol"]
    styled = [(dict(zip(("color", "marker"), line_style(i), strict=True)), m) for i, m in models]
    for key, label in (("crps_plain", f"Plain CRPS ({protocol['units']})"), ("csi_mean", "CSI-M")):
        yield _by_lead(protocol, label, [(model["by_lead"][key], style) for style, model in styled])
    if ensembles := [(style, model) for style, model in styled if model["members"] > 1]:
        yield _accuracy(results, [(model, style) for style, model in ensembles])
        level = min(1, len(ensembles[0][1]["reliability"]) - 1)
        title = f"Reliability at {_threshold_labels(protocol)[level]}"
        yield _reliability(title, [(model, level, style) for style, model in ensembles])


def model_plots(results: Json, model: Json) -> Plots:
    """Titles and figures of one model's scores."""
    protocol, by_lead = results["protocol"], model["by_lead"]
    kinds = {"crps_plain": "plain"} | ({"crps": "fair"} if model["members"] > 1 else {})
    pools = {"csi_mean": "pixels"} | {f"csi_mean_pool{n}": f"{n}x{n} maxima" for n in (4, 16)}
    for label, names in ((f"CRPS ({protocol['units']})", kinds), ("CSI-M", pools)):
        yield _by_lead(protocol, label, [(by_lead[k], {"label": v}) for k, v in names.items()])
    yield _spectrum(results, by_lead)
    if model["members"] > 1:
        yield _accuracy(results, [(model, {})])
        labels = enumerate(_threshold_labels(protocol))
        yield _reliability("Reliability", [(model, i, {"label": text}) for i, text in labels])
        yield _rank_histogram(_floats(model["rank_histogram"]))


def example_maps(maps: Json, units: str) -> tuple[dict[str, np.ndarray], Figure]:
    """Each map's RGBA bytes (y, x, 4) by its title, and their colour bar."""
    observed = np.nan_to_num(_floats([maps["context"], maps["truth"]]))  # One scale for all models.
    norm = PowerNorm(0.5, 0, max(float(np.quantile(observed, 0.999)), 1e-3), clip=False)
    colours = ScalarMappable(norm, colormaps["YlGnBu"].with_extremes(bad=NO_COVERAGE))
    images = {
        title: colours.to_rgba(np.ma.masked_invalid(_floats(maps[key])), bytes=True)
        for key, title in MAP_TITLES.items()
        if key in maps
    }
    figure = Figure((3.6, 0.7))
    axes = figure.add_axes((0.04, 0.68, 0.92, 0.25))
    figure.colorbar(colours, axes, orientation="horizontal", extend="max", label=units)
    return images, figure


def _by_lead(protocol: Json, label: str, lines: list[tuple[Any, Json]]) -> tuple[str, Figure]:
    name = label.partition(" (")[0]
    axes = _axes(f"{name} by lead", "Lead (min)", label if label != name else f"{name} (0 to 1)")
    for values, style in lines:
        axes.plot(protocol["lead_minutes"], _floats(values), **_line(style))
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return _finished(axes)


def _spectrum(results: Json, by_lead: Json) -> tuple[str, Figure]:
    units = results["protocol"]["units"]
    axes = _axes("Spectrum at the last lead", "Wavelength (pixels)", f"Variance (({units})²)")
    wavelengths = np.array(results["axes"]["wavelengths"])
    for key, label in (("spectrum", "members"), ("spectrum_observed", "observed")):
        power = _floats(by_lead[key][-1])
        if (power > 0).any():
            axes.loglog(wavelengths[power > 0], power[power > 0], **_line({"label": label}))
    low, high = axes.get_ylim()
    if 0 < high < 300 * low:  # Powers of ten alone would give too few ticks.
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set_xticks([2, 8, 32, 128])
    axes.minorticks_off()
    return _finished(axes)


def _accuracy(results: Json, lines: list[tuple[Json, Json]]) -> tuple[str, Figure]:
    axes = _diagonal("Accuracy plot", "Central interval (%)", "Observations inside (%)")
    intervals = 100 * _floats(results["axes"]["intervals"])
    for model, style in lines:
        axes.plot(intervals, 100 * _floats(model["coverage"]), **_line(style))
    return _finished(axes)


def _reliability(title: str, lines: list[tuple[Json, int, Json]]) -> tuple[str, Figure]:
    axes = _diagonal(title, "Forecast probability (%)", "Observed frequency (%)")
    for model, level, style in lines:
        enough = _floats(model["reliability_count"][level]) >= RELIABLE_PIXELS
        shares = 100 * _floats(model["reliability"][level])
        axes.plot(np.linspace(0, 100, len(shares))[enough], shares[enough], **_line(style))
    return _finished(axes)


def _rank_histogram(shares: np.ndarray) -> tuple[str, Figure]:
    axes = _axes("Rank histogram", "Members below the observation (count)", "Pixels (%)")
    axes.stairs(100 * np.nan_to_num(shares), np.arange(len(shares) + 1) - 0.5, fill=True)
    axes.axhline(100 / len(shares), color="grey", linestyle="--")
    axes.locator_params(axis="x", integer=True)
    return _finished(axes)


def _threshold_labels(protocol: Json) -> list[str]:
    thresholds = protocol.get("own_thresholds", {}).get("reliability", protocol["thresholds"])
    form = "VIL code {:g}" if protocol["units"].startswith("VIL") else "{:g} " + protocol["units"]
    return [form.format(threshold) for threshold in thresholds]


def _diagonal(title: str, across: str, up: str) -> Axes:
    axes = _axes(title, across, up)
    axes.plot([0, 100], [0, 100], color="grey", linestyle="--", linewidth=1)
    return axes


def _axes(title: str, across: str, up: str) -> Axes:
    # Fixed margins take a third of the time of a layout engine.
    axes = Figure((3.8, 3.0)).add_axes((0.2, 0.17, 0.76, 0.72), xlabel=across, ylabel=up)
    axes.set_title(title, fontsize=11, y=1)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Axes) -> tuple[str, Figure]:
    if len(axes.get_legend_handles_labels()[0]) > 1:
        axes.legend(fontsize=8, frameon=False)
    figure: Any = axes.figure
    return axes.get_title(), figure


def _line(style: Json) -> Json:
    return {"marker": "o", "markersize": 3.5} | style


def _floats(values: list[Any]) -> np.ndarray:
    return np.array(values, float)

"""Grids of maps with a column for each of a few leads: members, probabilities or variances."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.plots.maps import (
    DEVIATION,
    LEGEND,
    draw_deviation,
    draw_probability,
    draw_rain,
    hatch,
    headline,
    probability_colorbar,
    rain_colorbar,
)

COLUMNS = 4
PANEL_INCHES = 2.3
Rows = Mapping[str, xr.DataArray]


def plot_overview(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int = 2,
    threshold: float = 1.0,
    title: str = "",
) -> None:
    """Save a picture of the radar, some members and, unless it is a scenario, one probability.

    If `observed` goes on past the start time, what happened gets a row too.
    """
    shown = _few_leads(forecast)
    chances = {}
    if "exceedance_probability" in shown:
        chances = _chances(shown.sel(threshold=[threshold], method="nearest"))
    _save(shown, _observed(shown, observed) | _members(shown, members), chances, path, title)


def plot_members(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int = 6,
) -> None:
    shown = _few_leads(forecast)
    _save(shown, _observed(shown, observed) | _members(shown, members), {}, path)


def plot_probabilities(forecast: xr.Dataset, path: str | PathLike[str]) -> None:
    if "exceedance_probability" not in forecast:
        raise InputError("a scenario has no probabilities, since its members are not a forecast")
    shown = _few_leads(forecast)
    _save(shown, {}, _chances(shown), path)


def plot_uncertainty(forecast: xr.Dataset, path: str | PathLike[str]) -> None:
    """The mean, and the standard deviations that come from the weather and from the model."""
    if "epistemic_variance" not in forecast:
        raise InputError(
            "the forecast has no split of its variance; make it with --model A@dropout or A+B"
        )
    shown = _few_leads(forecast)
    variances = {
        f"{label} spread": shown[f"{label.lower()}_variance"]
        for label in ("Aleatoric", "Epistemic")
    }
    mean = {"Mean of the members": shown["precip_intensity"].mean("realization")}
    _save(shown, mean, {}, path, variances=variances)


def _few_leads(forecast: xr.Dataset) -> xr.Dataset:
    ends = np.ceil(np.linspace(0, forecast.sizes["time"], COLUMNS + 1)[1:]).astype(int)
    return forecast.isel(time=np.unique(ends - 1))


def _observed(shown: xr.Dataset, observed: xr.DataArray | None) -> dict[str, xr.DataArray]:
    if observed is None:
        return {}
    start, times = shown["forecast_reference_time"].values, observed["time"].values
    rows = {
        "Radar up to the start": observed.isel(time=np.flatnonzero(times <= start)[-COLUMNS:]),
        "What happened": observed.reindex(time=shown["time"].values),
    }
    return {label: frames for label, frames in rows.items() if frames.notnull().any()}


def _members(shown: xr.Dataset, count: int) -> dict[str, xr.DataArray]:
    return {
        f"Member {int(member['realization'])}": member
        for member in shown["precip_intensity"][:count]
    }


def _chances(shown: xr.Dataset) -> dict[str, xr.DataArray]:
    return {
        f"Chance of ≥ {float(p['threshold']):g} mm/h": p for p in shown["exceedance_probability"]
    }


def _save(
    shown: xr.Dataset,
    rain: Rows,
    chances: Rows,
    path: str | PathLike[str],
    title: str = "",
    variances: Rows | None = None,
) -> None:
    rows, start = {**rain, **chances, **(variances or {})}, shown["forecast_reference_time"].values
    height = PANEL_INCHES * min(shown.sizes["y"] / shown.sizes["x"], 3) + 0.25
    figure = Figure((PANEL_INCHES * COLUMNS + 1.2, height * len(rows) + 0.7), layout="constrained")
    panels = figure.subplots(len(rows), COLUMNS, squeeze=False)
    for row, (label, frames) in zip(panels, rows.items(), strict=True):
        row[0].set_ylabel(label)
        draw = draw_rain if label in rain else draw_probability if chances else draw_deviation
        for axes, frame in zip(row, frames, strict=False):
            draw(axes, frame)
            minutes = (frame["time"].values - start) / np.timedelta64(1, "m")
            axes.set_title(f"{minutes:+g} min" if minutes else "start", fontsize=9)
            if "forecast_period" in frame.coords:
                hatch(axes, shown["unobserved_inflow"].sel(time=frame["time"]))
        for axes in row[len(frames) :]:
            axes.set_axis_off()
    if rain:
        rain_colorbar(figure, panels[0, 0].images[0], panels[: len(rain)])
    if chances:
        probability_colorbar(figure, panels[-1, 0].images[0], panels[len(rain) :])
    if variances:
        rain_colorbar(figure, panels[-1, 0].images[0], panels[len(rain) :], DEVIATION)
    figure.suptitle(headline(shown, title), parse_math=False)
    figure.supxlabel(LEGEND, fontsize=9)
    with atomic_write(Path(path)) as temporary:
        figure.savefig(temporary, dpi=110)

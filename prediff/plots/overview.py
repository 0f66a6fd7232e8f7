"""One picture of a forecast: the observed frames, some members and a probability."""

from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.plots.maps import PROBABILITY_LEVELS, draw_probability, draw_rain, hatch, rain_colorbar

COLUMNS = 4
PANEL_INCHES = 2.3


def plot_overview(
    forecast: xr.Dataset,
    observed: xr.DataArray,
    path: str | PathLike[str],
    *,
    members: int = 2,
    threshold: float = 1.0,
    title: str = "",
) -> None:
    """Save a picture. If `observed` goes on past the start time, what happened gets a row too."""
    start = forecast["forecast_reference_time"].values
    count = forecast.sizes["time"]
    shown = forecast.isel(
        time=np.unique(np.ceil(np.linspace(0, count, COLUMNS + 1)[1:]).astype(int) - 1)
    )
    rain = {"Radar up to the start": observed.sel(time=slice(None, start))[-COLUMNS:]}
    if np.isin(shown["time"], observed["time"]).all():
        rain["What happened"] = observed.sel(time=shown["time"].values)
    for member in shown["realization"].values[:members]:
        rain[f"Member {member + 1}"] = shown["precip_intensity"].sel(realization=member)
    probability = shown["exceedance_probability"].sel(threshold=threshold, method="nearest")
    rows = rain | {f"Chance of ≥ {float(probability['threshold']):g} mm/h": probability}

    height = PANEL_INCHES * forecast.sizes["y"] / forecast.sizes["x"] + 0.25
    figure = Figure((PANEL_INCHES * COLUMNS + 1.2, height * len(rows) + 0.6), layout="constrained")
    panels = figure.subplots(len(rows), COLUMNS, squeeze=False)
    for row, (label, frames) in zip(panels, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, frame in zip(row, frames, strict=False):
            (draw_probability if frames is probability else draw_rain)(axes, frame)
            minutes = (frame["time"].values - start) / np.timedelta64(1, "m")
            axes.set_title(f"{minutes:+g} min" if minutes else "start", fontsize=9)
            if "forecast_period" in frame.coords:
                hatch(axes, shown["unobserved_inflow"].sel(time=frame["time"]))
        for axes in row[len(frames) :]:
            axes.set_axis_off()
    rain_colorbar(figure, panels[0, 0].images[0], panels[:-1])
    figure.colorbar(
        panels[-1, 0].images[0],
        ax=panels[-1],
        ticks=PROBABILITY_LEVELS,
        format="%.2g",
        aspect=12,
        fraction=0.02,
    )
    figure.suptitle(f"{title or 'Nowcast'}, from {str(start)[:16].replace('T', ' ')} UTC")
    figure.supxlabel(
        "Grey: no radar coverage. Hatched: unknown, as rain there comes from outside coverage.",
        fontsize=9,
    )
    with atomic_write(Path(path)) as temporary:
        figure.savefig(temporary, dpi=110)

"""A ladder of scenarios, from drought to rainstorm, with the same seeds on every rung."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.plots.maps import draw_rain, hatch, rain_colorbar

PANEL_INCHES = 2.4


def plot_ladder(rungs: Mapping[str, xr.Dataset | None], path: str | PathLike[str]) -> None:
    """A column for each labelled scenario and a row for each member, at the last lead.

    None stands for a scenario that could not be met.
    """
    sample = next(rung for rung in rungs.values() if rung is not None)
    members, height = (
        sample.sizes["realization"],
        PANEL_INCHES * sample.sizes["y"] / sample.sizes["x"],
    )
    figure = Figure((PANEL_INCHES * len(rungs) + 1.2, height * members + 0.9), layout="constrained")
    panels = figure.subplots(members, len(rungs), squeeze=False)
    for column, (label, rung) in zip(panels.T, rungs.items(), strict=True):
        if rung is None:
            column[0].set_title(f"{label}\ncannot be met", fontsize=10)
            for axes in column:
                axes.set_axis_off()
            continue
        requested, units = rung["requested"].values[0], rung["constraint_units"].values[0]
        column[0].set_title(f"{label}\n{requested:.3g} {units}", fontsize=10)
        for axes, member in zip(column, rung["precip_intensity"], strict=True):
            image = draw_rain(axes, member[-1])
            hatch(axes, rung["unobserved_inflow"][-1])
    for number, axes in enumerate(panels[:, 0]):
        axes.set_ylabel(f"Member {number}")
    rain_colorbar(figure, image, panels)
    minutes = sample["forecast_period"].values[-1] / np.timedelta64(1, "m")
    figure.suptitle(f"Scenarios at +{minutes:g} min")
    with atomic_write(Path(path)) as temporary:
        figure.savefig(temporary, dpi=110)

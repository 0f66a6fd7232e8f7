"""A ladder of scenarios, from drought to rainstorm, with the same seeds on every rung."""

from collections.abc import Mapping
from typing import Unpack

import xarray as xr
from matplotlib.figure import Figure

from prediff.errors import InputError
from prediff.plots.captions import moment
from prediff.plots.colours import RAIN
from prediff.plots.maps import Destination, draw_field, hatch, rain_colorbar, save_figure
from prediff.plots.scenario import outline_regions
from prediff.plots.sheet import PictureOptions, Sheet

PANEL_INCHES = 2.4


def plot_ladder(
    rungs: Mapping[str, xr.Dataset | None],
    path: Destination = None,
    **options: Unpack[PictureOptions],
) -> Figure:
    """A column for each scenario and a row for each member, at the last lead.

    Args:
        rungs: Scenarios of one radar, by their labels. None is one that could not be met.
        path: A .png, .pdf or .svg file to write, if any.
        options: See `PictureOptions`.

    Example:
        `plot_ladder({"dry": drought, "wet": storm}, "ladder.png")`
    """
    sheets = {name: Sheet(rung, **options) for name, rung in rungs.items() if rung is not None}
    if not sheets:
        raise InputError("no scenario of the ladder could be met, so there is nothing to draw")
    first = next(iter(sheets.values()))
    members, height = first.data.sizes["realization"], PANEL_INCHES * min(first.aspect, 2.5)
    figure = first.figure(PANEL_INCHES * len(rungs) + 1.2, height * members + 1.2)
    panels = figure.subplots(members, len(rungs), squeeze=False)
    for column, label in zip(panels.T, rungs, strict=True):
        if label not in sheets:
            column[0].set_title(f"{label}\ncannot be met", fontsize=10)
            for axes in column:
                axes.set_axis_off()
            continue
        rung = sheets[label].data
        requested, units = rung["requested"].values[0], rung["constraint_units"].values[0]
        column[0].set_title(f"{label}\n{requested:.3g} {units}", fontsize=10)
        for axes, member in zip(column, rung["precip_intensity"], strict=False):
            image = draw_field(axes, member[-1], RAIN, first.overlay)
            hatch(axes, rung["unobserved_inflow"][-1])
            outline_regions(axes, rung)
    when = moment(first.data, first.data["time"].values[-1], first.timezone)
    for number, axes in enumerate(panels[:, list(rungs).index(next(iter(sheets)))]):
        axes.set_ylabel(f"Member {number}\n{when}", fontsize=9)
    rain_colorbar(figure, image, panels)
    return save_figure(figure, path, first.overwrite)

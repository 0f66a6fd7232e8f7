"""What every picture of a forecast starts from: the data to show, and the words around them."""

from collections.abc import Sequence
from textwrap import shorten
from typing import TypedDict

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.io.schema import checked_levels, step_minutes, whole_axes
from prediff.plots import atlas
from prediff.plots.captions import LEGEND, headline
from prediff.plots.colours import FAINT_INK, INK
from prediff.plots.extent import shown_part
from prediff.plots.geography import Geography, Places


class PictureOptions(TypedDict, total=False):
    """What every function that draws maps of a forecast takes as keywords.

    Attributes:
        extent: West, south, east and north in degrees, or in the grid's own coordinates if it has
            no projection. By default the radar's coverage is shown.
        places: Points, lines and areas to draw on top, as a file or by name.
        timezone: That of the clock times, such as "Europe/Amsterdam". The default is UTC.
        title: Stands in the headline for "Nowcast".
        overwrite: Whether to replace a file that is not a picture.

    Example:
        `plot_overview(forecast, radar, "overview.png", timezone="Europe/Amsterdam")`
    """

    extent: Sequence[float] | None
    places: Places | None
    timezone: str
    title: str
    overwrite: bool


class Sheet:
    """A forecast or its products, and the radar if any, cut to the part that a picture shows.

    The keywords are those of `PictureOptions`.
    """

    def __init__(
        self,
        data: xr.Dataset,
        observed: xr.DataArray | None = None,
        *,
        extent: Sequence[float] | None = None,
        places: Places | None = None,
        timezone: str = "UTC",
        title: str = "",
        overwrite: bool = False,
    ) -> None:
        if observed is not None and not Grid.of(observed).matches(Grid.of(data)):
            source = observed.encoding.get("source", "the radar")
            raise InputError(f"{source}: is not on the forecast's grid")
        data = whole_axes(data) if "precip_intensity" in data else data
        self.timezone, self.overwrite = timezone, overwrite
        self.headline = headline(data, title, timezone)
        maps = [each for each in data.data_vars.values() if each.ndim > 2]
        part = shown_part(min(maps, key=lambda each: "flag_values" in each.attrs), extent)
        self.data = data.isel(part)
        self.observed = None if observed is None else _on_leads(observed.isel(part), data)
        self.grid = Grid.of(self.data)
        self.overlay = Geography.of(self.grid).overlay(places)

    @property
    def aspect(self) -> float:
        """The map's height over its width on the ground."""
        height, width = np.multiply(self.grid.spacing_km, self.grid.shape)
        return float(height / width)

    @property
    def credit(self) -> str:
        """Whose radar and map these are, as far as is known."""
        radar = None if self.observed is None else self.observed.attrs.get("source")
        names = [f"Radar: {shorten(str(radar), 40, placeholder='…')}."] if radar else []
        return " ".join(names + [f"{atlas.CREDIT}."] * Geography.of(self.grid).has_atlas)

    def past(self, count: int) -> np.ndarray:
        """The times of the last `count` radar frames up to the start."""
        times = (self.data["time"][:0] if self.observed is None else self.observed["time"]).values
        return times[times <= self.data["forecast_reference_time"].values][-count:]

    def figure(self, width: float, height: float) -> Figure:
        """An empty figure of so many inches, with the headline and the footnote."""
        figure = Figure((width, height), layout="constrained")
        figure.suptitle(self.headline, color=INK, fontweight="bold", parse_math=False, wrap=True)
        footnote = (" " if width > 10 else "\n").join([LEGEND, self.credit]).strip()
        figure.supxlabel(footnote, fontsize=8, color=FAINT_INK, parse_math=False)
        return figure

    def chance(self, threshold: float) -> xr.DataArray:
        """The share (time, y, x) of members with at least `threshold` mm/h."""
        if "guidance" in self.data.attrs:
            raise InputError(
                "a scenario has no probabilities, since its members are not a forecast"
            )
        checked_levels([threshold], "a threshold")
        if threshold in self.data.get("threshold", ()):
            return self.data["exceedance_probability"].sel(threshold=threshold)
        rates = self.data["precip_intensity"]
        counts = sum((member >= np.float32(threshold)).where(member.notnull()) for member in rates)
        share = counts / len(rates)
        return xr.DataArray(share).drop_attrs(deep=False).assign_coords(threshold=threshold)


def _on_leads(radar: xr.DataArray, forecast: xr.Dataset) -> xr.DataArray:
    """The frames up to the start, and then each lead's nearest frame, under that lead's time.

    Volume scans come at uneven times, so a frame counts if it is within half a step.
    """
    radar = radar.sortby("time")
    times, leads = radar["time"].values, forecast["time"].values
    past = np.flatnonzero(times <= forecast["forecast_reference_time"].values)
    apart = np.abs(times[:, None] - leads) / np.timedelta64(1, "m")
    step = forecast.attrs.get("step_minutes", step_minutes(forecast)[0])
    seen = apart.min(0, initial=np.inf) < step / 2
    chosen = [*past, *(column.argmin() for column in apart.T[seen])]
    return radar.isel(time=chosen).assign_coords(time=[*times[past], *leads[seen]])

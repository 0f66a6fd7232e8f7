"""Fills the viewer's template with a forecast and its geography."""

import json
from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import jinja2
import numpy as np
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.io.destination import check_output
from prediff.io.schema import step_minutes
from prediff.plots import colours
from prediff.plots.basemap import LINE_STYLES
from prediff.plots.captions import LEGEND, clock, minutes_after_start, moment
from prediff.plots.geography import Geography, Label, Line
from prediff.plots.plume import LEAST_TOP
from prediff.plots.sheet import PictureOptions, Sheet
from prediff.plots.viewer.packing import Code, pack_members, pack_radar

PAST_FRAMES = 12
THRESHOLDS, AMOUNTS = (0.1, 1, 5, 10, 20), (1, 2, 5, 10, 20, 50)
MAX_THRESHOLDS = 50
MAP_UNITS = 8000  # The page's coordinates are whole numbers up to this, from the top left.
RADAR_SHARE = 0.25  # of the page's size, at most
DATA_MARK = "<!-- data -->"


def plot_viewer(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int | None = None,
    megabytes: float = 5,
    **options: Unpack[PictureOptions],
) -> None:
    """Write one HTML file with maps to zoom and play, a read-out, and a plume for any point.

    Args:
        forecast: From `Nowcaster.forecast` or `open_forecast`.
        observed: Radar (time, y, x) in mm/h for the past frames, and for what happened.
        path: The .html file to write.
        members: How many members the picker offers. Statistics are always of all.
        megabytes: The file stays under this size; its maps are thinned as far as that needs.
        options: See `PictureOptions`.

    Example:
        `plot_viewer(forecast, radar, "viewer.html", timezone="Europe/Berlin")`
    """
    sheet = Sheet(forecast, observed, **options)
    check_output(path, "viewer", overwrite=sheet.overwrite)
    forecast, observed = sheet.data, sheet.observed
    leads, past = forecast["time"].values, sheet.past(PAST_FRAMES)
    times = np.concatenate([past, leads])
    seen = times[:0] if observed is None else times[np.isin(times, observed["time"])]
    step, *later_steps = step_minutes(forecast)
    if not np.allclose(later_steps, step):
        raise InputError(f"{path}: the viewer needs a forecast whose leads are evenly spaced")
    thresholds = sorted({*THRESHOLDS, *map(float, forecast.get("threshold", ())[:MAX_THRESHOLDS])})
    rate, total = Code(colours.RAIN, 3, thresholds), Code(colours.TOTAL, 5, AMOUNTS)
    numbers = forecast["realization"].values.tolist()
    about = {
        "map": _map(sheet),
        "frames": [
            {
                "minutes": float(minutes_after_start(forecast, time)),
                "clock": clock(time, sheet.timezone),
                "label": moment(forecast, time, sheet.timezone),
                "radar": int(np.searchsorted(seen, time)) if time in seen else None,
            }
            for time in times
        ],
        "past": len(past),
        "step": float(step),
        "since": clock(leads[0] - np.timedelta64(round(60 * step), "s"), sheet.timezone),
        "rate": rate.to_json() | _scale(colours.RAIN) | {"leastTop": LEAST_TOP["rate_mm_h"]},
        "total": total.to_json() | _scale(colours.TOTAL) | {"leastTop": LEAST_TOP["total_mm"]},
        "chance": _scale(colours.PROBABILITY),
    }
    page = _template().render(
        sheet=sheet,
        about=about,
        legend=LEGEND,
        colours=colours,
        members=numbers[:members],
        thresholds=thresholds,
        amounts=AMOUNTS,
        is_scenario="guidance" in forecast.attrs,
        shows_observed=len(seen) > len(past),
    )

    budget = 0.99e6 * megabytes - len(page.encode())
    if not budget > 50_000:
        raise InputError(f"{path}: {megabytes:g} MB leave no room for the rain; allow more")
    radar = None
    if observed is not None and len(seen):
        radar = pack_radar(observed.sel(time=seen), rate, RADAR_SHARE * budget)
        budget -= len(radar["rates"])
    rain = pack_members(sheet.data, rate, total, step / 60, budget) | {"radar": radar}
    with atomic_write(Path(path)) as temporary:
        temporary.write_text(page.replace(DATA_MARK, json.dumps(rain)), encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")


def _scale(scale: colours.Scale) -> dict[str, Any]:
    return {name: getattr(scale, name) for name in ("levels", "colours", "labels", "units")}


def _map(sheet: Sheet) -> dict[str, Any]:
    """The geography in the page's coordinates."""
    geography = Geography.of(sheet.grid)
    left, bottom, right, top = geography.box
    size = np.array([1, sheet.aspect]) * MAP_UNITS / max(sheet.aspect, 1)

    def placed(points: Any) -> np.ndarray:
        shares = (np.subtract(points, (left, top))) / (right - left, bottom - top)
        return np.rint(shares * size).astype(int)

    def paths(lines: Sequence[Line]) -> list[list[int]]:
        """Each line as its first point and then its steps, which are short numbers."""
        return [np.diff(placed(line), axis=0, prepend=0).ravel().tolist() for line in lines]

    def named(labels: Sequence[Label]) -> list[list[Any]]:
        return [[text, *placed((x, y)).tolist(), int(dot)] for text, x, y, dot in labels]

    outlines, names = sheet.overlay
    lattice = None
    if geography.crs is not None:
        lattice = np.nan_to_num(geography.lattice[2:])[:, ::-1].round(4).tolist()
    return {
        "size": size.tolist(),
        "km": sheet.grid.spacing_km[1] * sheet.grid.shape[1] / size[0],
        "box": geography.box,
        "lonlat": lattice,
        "areas": [(is_land, paths(rings)) for is_land, rings in geography.areas],
        "lines": [(*LINE_STYLES[kind], paths(lines)) for kind, lines in geography.lines.items()],
        "graticule": [(text, *paths([line])) for text, line in geography.graticule],
        "towns": named(geography.towns),
        "outlines": paths(outlines),
        "places": named(names),
    }

"""`prediff plot`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)
app = Typer()
PAST_FRAMES, MARGIN_PIXELS = 4, 8


@app.command()
def plot(
    forecast: options.Forecast,
    output: Annotated[
        Path, Option("--output", "-o", help="A .png picture, .gif animation or .html viewer.")
    ],
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    observed: Annotated[
        list[Path] | None, Option(help="Radar files or folders to show beside the members.")
    ] = None,
    kind: Annotated[
        Literal["overview", "members", "probability", "uncertainty"],
        Option(help="What a .png shows."),
    ] = "overview",
    point: Annotated[
        str | None, Option(help="Draw the plume at X,Y in the grid's coordinates.")
    ] = None,
    lonlat: Annotated[str | None, Option(help="Draw the plume at LON,LAT.")] = None,
    members: Annotated[int | None, Option(min=1, help="How many members to show.")] = None,
    units: options.Units = None,
    variable: options.Variable = None,
    zr: options.ZR = (200, 1.6),
    importer: options.Importer = None,
    step: options.Step = None,
    pixel_km: options.PixelKm = 1,
) -> None:
    """Draw a forecast as a picture, an animation or a page to explore."""
    from prediff.io.forecast_file import open_forecast
    from prediff.plots import animation, panels, viewer

    options.check_suffix(output, ".png", *(() if point or lonlat else (".gif", ".html")))
    if more and not observed:
        raise InputError(f"{more[0]}: give one forecast, and radar files after --observed")
    with open_forecast(forecast) as whole:
        radar, count = None, {"members": members} if members else {}
        if observed:
            paths = [*observed, *(more or [])]
            options.check_output(output, paths)
            radar = _observed(
                whole,
                paths,
                units=units,
                variable=variable,
                zr=zr,
                importer=importer,
                step=step,
                pixel_km=pixel_km,
            )
        data, radar = _cut_to_coverage(whole, radar)
        if point or lonlat:
            _plume(
                data,
                radar,
                options.named_places(
                    data, [point] if point else [], [lonlat] if lonlat else [], []
                ),
                output,
            )
        elif output.suffix.lower() == ".gif":
            animation.plot_animation(data, radar, output, **count)
        elif output.suffix.lower() == ".html":
            viewer.plot_viewer(data, radar, output, **count)
        elif kind == "probability":
            panels.plot_probabilities(data, output)
        elif kind == "uncertainty":
            panels.plot_uncertainty(data, output)
        elif kind == "members":
            panels.plot_members(data, radar, output, **count)
        else:
            panels.plot_overview(data, radar, output, members=members or 2)
    logger.info("wrote %s", output)


def _observed(forecast: "xr.Dataset", paths: list[Path], **reading: Any) -> "xr.DataArray":
    """The frames from a little before the start to the last lead."""
    from prediff.geometry.grid import Grid
    from prediff.io.series import open_between

    first = forecast["time"].values[0] - PAST_FRAMES * forecast["forecast_period"].values[0]
    radar = open_between(
        paths,
        first,
        forecast["time"].values[-1],
        PAST_FRAMES + forecast.sizes["time"],
        **reading,
    )
    if not Grid.of(radar).matches(Grid.of(forecast)):
        raise InputError(f"{paths[0]}: is not on the forecast's grid")
    return radar


def _cut_to_coverage(
    forecast: "xr.Dataset", radar: "xr.DataArray | None"
) -> tuple["xr.Dataset", "xr.DataArray | None"]:
    covered, box = forecast["precip_intensity"][0, 0].notnull(), {}
    for axis, across in (("y", "x"), ("x", "y")):
        lines = covered.any(across).values.nonzero()[0]
        box[axis] = (
            slice(max(lines[0] - MARGIN_PIXELS, 0), lines[-1] + MARGIN_PIXELS)
            if len(lines)
            else slice(None)
        )
    return forecast.isel(box), None if radar is None else radar.isel(box)


def _plume(
    forecast: "xr.Dataset", radar: "xr.DataArray | None", places: dict[str, Any], output: Path
) -> None:
    import numpy as np
    import pandas as pd

    from prediff.geometry.grid import Grid
    from prediff.geometry.regions import region_mask
    from prediff.plots.maps import headline
    from prediff.plots.plume import plot_plume
    from prediff.products.series import place_series

    if len(places) > 1:
        raise InputError("give either --point or --lonlat")
    series, seen = place_series(forecast, places), None
    if radar is not None:
        minutes = (
            radar["time"].values - forecast["forecast_reference_time"].values
        ) / np.timedelta64(1, "m")
        (place,) = places.values()
        seen = pd.Series(radar.values[:, region_mask(place, Grid.of(radar))][:, 0], minutes)
    plot_plume(series, output, seen, headline(forecast))

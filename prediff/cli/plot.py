"""`prediff plot`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.errors import InputError
from prediff.io.destination import check_output

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)
app = Typer()
_FRAMED = {"extent", "places"}
# The options that each kind of picture has a use for, beside the title and the time zone.
TAKES = {
    "overview": {*_FRAMED, "observed", "members", "threshold"},
    "members": {*_FRAMED, "observed", "members"},
    "probability": {*_FRAMED, "threshold"},
    "uncertainty": _FRAMED,
    "map": {*_FRAMED, "map", "lead", "threshold", "amount", "quantile", "member", "radius"},
    "plume": {"observed", "point", "lonlat"},
    "animation": {*_FRAMED, "observed", "members"},
    "viewer": {*_FRAMED, "observed", "members", "megabytes"},
}
KINDS_BY_ENDING = {".gif": "animation", ".html": "viewer", ".htm": "viewer"}
# Without --map, the first of these options that is given says which map is meant.
USUAL_MAPS = {
    "amount": "total_probability",
    "radius": "neighbourhood_probability",
    "threshold": "exceedance_probability",
    "quantile": "rate_quantile",
    "member": "precip_intensity",
}


def _for_map(meaning: str, default: str | bool = False) -> Any:
    return Option(help=meaning, show_default=default, rich_help_panel="One large map")


@app.command()
@reads_radar
def plot(
    forecast: Annotated[Path, Argument(help="A file of prediff nowcast, scenario or products.")],
    output: Annotated[
        Path,
        Option("--output", "-o", help="A .png, .pdf or .svg picture, .gif loop or .html viewer."),
    ],
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    observed: Annotated[
        list[Path] | None, Option(help="Radar files or folders to show beside the members.")
    ] = None,
    kind: Annotated[
        Literal["overview", "members", "probability", "uncertainty", "map"] | None,
        Option(help="What a picture shows.", show_default="overview"),
    ] = None,
    map_name: Annotated[
        str | None,
        Option(
            "--map",
            help="A variable of a forecast or its products, such as total_mean.",
            rich_help_panel="One large map",
        ),
    ] = None,
    lead: Annotated[float | None, _for_map("Minutes after the start.", "the last")] = None,
    amount: Annotated[float | None, _for_map("The total in mm to give the chance of.")] = None,
    quantile: Annotated[float | None, _for_map("From 0 to 1.", "0.5")] = None,
    member: Annotated[int | None, _for_map("The member's number.", "0")] = None,
    radius: Annotated[float | None, _for_map("The neighbourhood's radius in km.", "10")] = None,
    threshold: Annotated[
        float | None, Option(help="The rate in mm/h to give the chance of.", show_default="1")
    ] = None,
    extent: Annotated[
        str | None, Option(help="WEST,SOUTH,EAST,NORTH in degrees.", show_default="the coverage")
    ] = None,
    places: options.PlaceFiles = None,
    name_property: options.NameProperty = None,
    timezone: Annotated[str, Option(help="Of the clock times, such as Europe/Berlin.")] = "UTC",
    title: Annotated[str, Option(help="The headline's first words.")] = "",
    point: Annotated[
        str | None, Option(help="Draw the plume at X,Y in the grid's coordinates.")
    ] = None,
    lonlat: Annotated[str | None, Option(help="Draw the plume at LON,LAT.")] = None,
    members: Annotated[int | None, Option(min=1, help="How many members to show.")] = None,
    megabytes: Annotated[
        float | None, Option(help="The viewer's largest size.", show_default="5")
    ] = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Draw a forecast as maps, a plume, an animation or a page to explore."""
    if more and not observed:
        raise InputError(f"{more[0]}: give one forecast, and radar files after --observed")
    radar_files = [*(observed or []), *(more or [])]
    is_page = KINDS_BY_ENDING.get(output.suffix.lower()) == "viewer"
    inputs = [forecast, *radar_files, *(places or [])]
    check_output(output, "viewer" if is_page else "picture", inputs, overwrite)

    from prediff.io.forecast_file import open_maps

    choices = {
        # With no radar to read, --variable can only mean what it does for `prediff products`.
        "map": map_name or (None if observed else reading.get("variable")),
        "lead": lead,
        "threshold": threshold,
        "amount": amount,
        "quantile": quantile,
        "member": member,
        "radius": radius,
        "members": members,
        "megabytes": megabytes,
        "observed": observed,
        "point": point,
        "lonlat": lonlat,
        "extent": extent and _numbers(extent),
        "places": places,
    }
    given: dict[str, Any] = {name: value for name, value in choices.items() if value is not None}
    with open_maps(forecast) as data:
        chosen = _kind(kind, output, set(given), "precip_intensity" in data)
        if places:
            given["places"] = options.named_places(data, None, None, places, name_property)
        if observed:
            given["observed"] = _observed(data, radar_files, reading, is_page)
        given |= {"timezone": timezone, "title": title, "overwrite": overwrite}
        with _naming(forecast, [output, *inputs]):
            _draw(chosen, data, output, **given)
    logger.info("wrote %s", output)


def _kind(asked: str | None, output: Path, given: set[str], has_members: bool) -> str:
    """The kind of picture that the options ask for. One that it has no use for is refused."""
    implied = "overview"
    if given & {"point", "lonlat"}:
        implied = "plume"
    elif given & (TAKES["map"] - TAKES["overview"]) or not has_members:
        implied = "map"
    kind = KINDS_BY_ENDING.get(output.suffix.lower(), asked or implied)
    if kind != "map" and not has_members:
        raise InputError(f"{output}: the {kind} needs a forecast; products make only single maps")
    if unused := sorted(given - TAKES[kind]) + ["kind"] * (asked not in (None, kind)):
        raise InputError(f"{output}: the {kind} has no use for --{unused[0]}")
    return kind


@contextmanager
def _naming(forecast: Path, files: list[Path]) -> Iterator[None]:
    """Put the forecast's name before a fault that names none of the files."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(tuple(f"{file}:" for file in files)):
            raise
        raise InputError(f"{forecast}: {error}") from error
    except RuntimeError as error:  # NetCDF finds a damaged image only when it is drawn.
        raise InputError(f"{forecast}: damaged or incomplete ({error})") from error


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"--extent {text}: expected four numbers with commas between") from error


def _observed(
    forecast: xr.Dataset, paths: list[Path], reading: dict[str, Any], is_page: bool
) -> xr.DataArray:
    """The frames from a little before the start to the last lead."""
    from prediff.geometry.grid import Grid
    from prediff.io.series import open_between
    from prediff.plots import animation
    from prediff.plots.viewer import page

    past = (page if is_page else animation).PAST_FRAMES
    times, step = forecast["time"].values, forecast["forecast_period"].values[0]
    first, end = times[0] - past * step, times[-1] + step // 2
    radar = open_between(paths, first, end, past + len(times), **reading)
    if not Grid.of(radar).matches(Grid.of(forecast)):
        raise InputError(f"{paths[0]}: is not on the forecast's grid")
    return radar


def _draw(kind: str, data: xr.Dataset, output: Path, observed: Any = None, **given: Any) -> None:
    from prediff.plots import animation, panels, viewer

    match kind:
        case "overview":
            panels.plot_overview(data, observed, output, **given)
        case "members":
            panels.plot_members(data, observed, output, **given)
        case "probability":
            panels.plot_probabilities(data, output, **given)
        case "uncertainty":
            panels.plot_uncertainty(data, output, **given)
        case "animation":
            animation.plot_animation(data, observed, output, **given)
        case "viewer":
            viewer.plot_viewer(data, observed, output, **given)
        case "plume":
            _plume(data, observed, output, **given)
        case "map":
            _map(data, output, given)


def _map(data: xr.Dataset, output: Path, given: dict[str, Any]) -> None:
    """A product that a forecast does not hold is worked out for this map alone."""
    from prediff.io.schema import lead_minutes
    from prediff.plots.extent import shown_part
    from prediff.plots.single import map_names, plot_map
    from prediff.products.maps import product_maps

    usual = next((name for option, name in USUAL_MAPS.items() if option in given), "rate_mean")
    name, radius = given.pop("map", usual), given.pop("radius", None)
    is_derived = "precip_intensity" in data and name not in map_names(data)
    if radius is not None and not (is_derived and name == USUAL_MAPS["radius"]):
        raise InputError(f"--radius is for the {USUAL_MAPS['radius']} of a forecast")
    if is_derived:
        if name != USUAL_MAPS["radius"]:  # A neighbourhood reaches beyond the map's edge.
            data = data.isel(shown_part(data["precip_intensity"], given.get("extent")))
        lead = given.get("lead", lead_minutes(data)[-1])
        levels: dict[str, Any] = {
            f"{option}s": [given.get(option, usual)]
            for option, usual in (("threshold", 1), ("amount", 1), ("quantile", 0.5))
        }
        flag = "total_unobserved_inflow" if name.startswith("total") else "unobserved_inflow"
        data = product_maps(
            data,
            variables=[name, flag],
            leads=[lead],
            durations=[lead],
            **levels | ({} if radius is None else {"radius_km": radius}),
        ).to_dataset()
    plot_map(data, name, output, **given)


def _plume(
    forecast: xr.Dataset,
    radar: xr.DataArray | None,
    output: Path,
    title: str,
    point: str = "",
    lonlat: str = "",
    **given: Any,
) -> None:
    import pandas as pd

    from prediff.geometry.grid import Grid
    from prediff.geometry.regions import region_mask
    from prediff.plots.captions import headline, minutes_after_start
    from prediff.plots.plume import plot_plume
    from prediff.products.series import place_series

    if point and lonlat:
        raise InputError("give either --point or --lonlat")
    places = options.named_places(forecast, [point] * bool(point), [lonlat] * bool(lonlat), None)
    (place,), grid = places.values(), Grid.of(forecast)
    series, seen = place_series(forecast, places), None
    if radar is not None:
        minutes = minutes_after_start(forecast, radar["time"].values)
        seen = pd.Series(radar.values[:, region_mask(place, grid)].mean(1), minutes)
    title = headline(forecast, title, given["timezone"])
    name = f"At x, y = {point}" if point else f"At longitude, latitude = {lonlat}"
    plot_plume(series.assign(place=name), output, seen, title, **given)

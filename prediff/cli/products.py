"""`prediff products`, `prediff outlook` and `prediff series`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.errors import InputError
from prediff.io.destination import check_output, kind_of

logger = logging.getLogger(__name__)
app = Typer()

Quantiles = Annotated[list[float] | None, options.repeated("A quantile", "0.1, 0.5, 0.9")]


@app.command()
def products(
    forecast: options.Forecast,
    output: Annotated[
        Path,
        Option("--output", "-o", help="A .nc file, a .zarr store, or a .tif of one --variable."),
    ],
    variable: Annotated[
        list[str] | None, options.repeated("A map to make, such as total_mean", "all statistics")
    ] = None,
    quantile: Quantiles = None,
    duration: Annotated[
        list[float] | None, options.repeated("Minutes to sum rain over", "the whole lead")
    ] = None,
    amount: options.Amounts = None,
    threshold: options.Thresholds = None,
    lead: Annotated[
        list[float] | None, options.repeated("Minutes ahead to map rates at", "every lead")
    ] = None,
    radius: Annotated[float, Option(help="The neighbourhood's radius in km.")] = 10,
    overwrite: options.Overwrite = False,
) -> None:
    """Derive maps from a forecast: mean, spread, quantiles, totals and their probabilities."""
    from prediff.io.forecast_file import open_maps
    from prediff.products.maps import product_maps, stored_maps

    check_output(output, "products", [forecast], overwrite)
    levels = options.given(
        quantiles=quantile, durations=duration, amounts=amount, thresholds=threshold
    )
    with open_maps(forecast) as source:
        if kind_of(forecast) != "products":
            maps = product_maps(
                source, radius_km=radius, variables=variable or (), leads=lead or (), **levels
            )
        elif levels:
            raise InputError(f"{forecast}: its {', '.join(levels)} are fixed; give the forecast")
        else:
            maps = stored_maps(source, variable or (), lead or ())
        maps.save(output, overwrite=overwrite)
    logger.info("wrote %s", output)


@app.command()
def outlook(
    forecast: options.Forecast,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .geojson file to write as well.")
    ] = None,
    places: options.PlaceFiles = None,
    name_property: options.NameProperty = None,
    point: options.Points = None,
    lonlat: options.Lonlats = None,
    amount: options.Amounts = None,
    quantile: Quantiles = None,
    wet: Annotated[float, Option(help="A place's mean rate in mm/h that counts as rain.")] = 0.1,
    overwrite: options.Overwrite = False,
) -> None:
    """Say for each town or catchment how much rain is likely, and when it starts and stops."""
    from prediff.geometry.grid import Grid
    from prediff.io.forecast_file import open_forecast
    from prediff.products.outlook import describe_outlook, place_outlook, write_outlook
    from prediff.products.places import PlacePixels

    if output:
        check_output(output, "outlook", [forecast, *(places or [])], overwrite)
    with open_forecast(forecast) as members:
        named = options.named_places(members, point, lonlat, places, name_property)
        pixels = PlacePixels(named, Grid.of(members))
        levels = options.given(amounts=amount, quantiles=quantile)
        table = place_outlook(members, pixels, wet_rate=wet, **levels)
    if output:
        write_outlook(table, output, pixels, overwrite=overwrite)
        logger.info("wrote %s", output)
    print(describe_outlook(table))


@app.command()
@reads_radar
def series(
    inputs: Annotated[list[Path], Argument(help="A forecast, radar files or folders, or both.")],
    output: Annotated[Path, Option("--output", "-o", help="The .csv or .nc file to write.")],
    observed: Annotated[
        list[Path] | None, Option(help="Radar files or folders, whose rain comes first.")
    ] = None,
    places: options.PlaceFiles = None,
    name_property: options.NameProperty = None,
    point: options.Points = None,
    lonlat: options.Lonlats = None,
    wide: Annotated[
        bool, Option("--wide", help="A CSV column of depths for each place and member.")
    ] = False,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the past rain and each member's over time, at points and in catchments."""
    from contextlib import nullcontext

    from prediff.io.forecast_file import open_forecast
    from prediff.io.series import open_series
    from prediff.products.series import place_series, write_series

    check_output(output, "series", [*inputs, *(observed or []), *(places or [])], overwrite)
    forecasts = [path for path in inputs if kind_of(path) in ("forecast", "scenario", "products")]
    paths = [*(observed or []), *(path for path in inputs if path not in forecasts)]
    for other in forecasts[1:]:  # `--observed radar/*` may name forecasts too.
        if not observed or other.parent not in {path.parent for path in paths if path.is_file()}:
            raise InputError(f"{other}: give one forecast, and any radar after --observed")
    if wide and output.suffix.lower() != ".csv":
        raise InputError(f"{output}: --wide is a layout for a .csv file")
    with open_forecast(forecasts[0]) if forecasts else nullcontext() as members:
        radar = open_series(paths, **reading) if paths else None
        named = options.named_places(members, point, lonlat, places, name_property)
        write_series(place_series(members, named, radar), output, wide=wide, overwrite=overwrite)
    logger.info("wrote %s", output)

"""`prediff products` and `prediff series`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from prediff.cli import options
from prediff.errors import InputError

logger = logging.getLogger(__name__)
app = Typer()


def _repeated(meaning: str, default: str) -> Any:
    return Option(help=f"{meaning}; repeat for more.", show_default=default)


@app.command()
def products(
    forecast: options.Forecast,
    output: options.DatasetOutput,
    quantile: Annotated[list[float] | None, _repeated("A quantile", "0.1, 0.5, 0.9")] = None,
    duration: Annotated[
        list[float] | None, _repeated("Minutes to sum rain over", "the whole lead")
    ] = None,
    amount: Annotated[
        list[float] | None, _repeated("A total in mm to give probabilities for", "1, 5, 10, 20")
    ] = None,
    threshold: options.Thresholds = None,
    radius: Annotated[float, Option(help="The neighbourhood's radius in km.")] = 10,
) -> None:
    """Derive maps from a forecast: mean, spread, quantiles, totals and their probabilities."""
    from prediff.io.forecast_file import open_forecast
    from prediff.products.maps import product_maps

    chosen = {
        "quantiles": quantile,
        "durations": duration,
        "amounts": amount,
        "thresholds": threshold,
    }
    with open_forecast(forecast) as members:
        if output.exists() and output.samefile(forecast):
            raise InputError(f"{output}: is the forecast itself; write the result elsewhere")
        product_maps(members, radius_km=radius, **{k: v for k, v in chosen.items() if v}).save(
            output
        )
    logger.info("wrote %s", output)


@app.command()
def series(
    forecast: options.Forecast,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    point: Annotated[
        list[str] | None, Option(help="X,Y in the grid's coordinates; repeat for more.")
    ] = None,
    lonlat: Annotated[list[str] | None, Option(help="LON,LAT in degrees; repeat for more.")] = None,
    places: Annotated[
        list[Path] | None, Option(help="A GeoJSON file of catchments or points; repeat for more.")
    ] = None,
) -> None:
    """Write each member's rain over time at points and in catchments."""
    from prediff.io.forecast_file import open_forecast
    from prediff.products.series import place_series, write_series

    options.check_suffix(output, ".csv")
    with open_forecast(forecast) as members:
        named = options.named_places(members, point or [], lonlat or [], places or [])
        write_series(place_series(members, named), output)
    logger.info("wrote %s", output)

"""`prediff demo`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from prediff.cli import options
from prediff.errors import InputError
from prediff.io.destination import check_output, kind_of

logger = logging.getLogger(__name__)
app = Typer()
SOURCE = "a storm simulated by prediff demo"


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path(
        "prediff-demo"
    ),
    seed: Annotated[int, Option(min=0, help="Another seed gives another storm.")] = 2,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Forecast a simulated storm, and write the forecast and a picture of it."""
    forecast, picture = output / "forecast.nc", output / "forecast.png"
    check_output(forecast, "forecast", overwrite=overwrite)
    check_output(picture, "picture", overwrite=overwrite)
    if kind_of(forecast) == "forecast" and not overwrite and not _is_demo(forecast):
        raise InputError(
            f"{forecast}: is a forecast that the demo did not make; "
            "choose another folder, or give --overwrite"
        )

    from prediff.data.simulator import simulate_storm
    from prediff.io.forecast_file import open_forecast
    from prediff.nowcast.nowcaster import Nowcaster
    from prediff.plots.panels import plot_overview

    model = Nowcaster.from_pretrained("default", device=device)
    storm = simulate_storm(
        seed, frames=model.context_frames + 12, change=0.6, roughness=0.7, band=1
    )
    ensemble = model.stream(storm[: model.context_frames], seed=seed)
    ensemble.header.attrs["source"] = SOURCE
    ensemble.save(forecast, overwrite=overwrite)
    with open_forecast(forecast) as written:
        plot_overview(written, storm, picture, title="A simulated storm")
    logger.info("wrote %s and %s", forecast, picture)


def _is_demo(path: Path) -> bool:
    import xarray as xr

    with xr.open_dataset(path, decode_timedelta=True) as forecast:
        if "step_minutes" in forecast.attrs:
            return forecast.attrs.get("source") == SOURCE
        # Version 0.2 left no mark, but its demo always had this start and shape.
        start = str(forecast["forecast_reference_time"].values)[:16]
        return (start, forecast["precip_intensity"].shape) == (
            "2000-01-01T12:15",
            (20, 12, 256, 256),
        )

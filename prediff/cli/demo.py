"""`prediff demo`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from prediff.cli import options

logger = logging.getLogger(__name__)
app = Typer()


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path(
        "prediff-demo"
    ),
    seed: Annotated[int, Option(min=0, help="Another seed gives another storm.")] = 2,
    device: options.Device = "auto",
) -> None:
    """Forecast a simulated storm, and write the forecast and a picture of it."""
    import xarray as xr

    from prediff.data.simulator import simulate_storm
    from prediff.nowcast.nowcaster import Nowcaster
    from prediff.plots.panels import plot_overview

    model = Nowcaster.from_pretrained("default", device=device)
    storm = simulate_storm(
        seed, frames=model.context_frames + 12, change=0.6, roughness=0.7, band=1
    )
    forecast, picture = output / "forecast.nc", output / "forecast.png"
    model.stream(storm[: model.context_frames], seed=seed).to_netcdf(forecast)
    with xr.open_dataset(forecast) as written:
        plot_overview(written, storm, picture, title="A simulated storm")
    logger.info("wrote %s and %s", forecast, picture)

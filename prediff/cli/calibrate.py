"""`prediff calibrate`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar

logger = logging.getLogger(__name__)
app = Typer()


@app.command()
@reads_radar
def calibrate(
    data: Annotated[
        list[Path], Argument(help="Radar files or folders that the model was not trained on.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    model: Annotated[str, Option(help="default, or a model folder.")] = "default",
    members: Annotated[int, Option(min=4, max=100, help="Members of each trial forecast.")] = 10,
    starts: Annotated[int, Option(min=1, help="Forecasts in each event.")] = 3,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Fit a model's spread and intensity to your own events, so that its probabilities hold."""
    from prediff.evaluation.recalibration import recalibrate

    print(
        recalibrate(
            model,
            data,
            output,
            members=members,
            starts=starts,
            device=device,
            overwrite=overwrite,
            **reading,
        )
    )
    logger.info("wrote %s; use it with --model %s", output, output)

"""`prediff calibrate`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from prediff.cli import options

logger = logging.getLogger(__name__)
app = Typer()


@app.command()
def calibrate(
    data: Annotated[
        list[Path], Argument(help="Radar files or folders that the model was not trained on.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    model: Annotated[str, Option(help="default, or a model folder.")] = "default",
    members: Annotated[int, Option(min=4, max=100, help="Members of each trial forecast.")] = 10,
    starts: Annotated[int, Option(min=1, help="Forecasts in each event.")] = 3,
    units: options.Units = None,
    variable: options.Variable = None,
    device: options.Device = "auto",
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
            units=units,
            variable=variable,
            device=device,
        )
    )
    logger.info("wrote %s; use it with --model %s", output, output)

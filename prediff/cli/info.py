"""`prediff info`."""

from typing import Any

from typer import Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar

app = Typer()


@app.command()
@reads_radar
def info(inputs: options.Inputs, at: options.At = None, *, reading: dict[str, Any]) -> None:
    """Print what is understood of radar files: quantity, times, grid and rain. Run it first."""
    from prediff.io.summary import summarise

    for label, text in summarise(inputs, at, **reading).items():
        print(f"{label + ':':<12}{text}")

"""The `prediff` command. Each subcommand imports what it needs only when it runs."""

import gc
import logging
import signal
import sys

import typer

from prediff.cli import (
    calibrate,
    demo,
    download,
    evaluate,
    nowcast,
    plot,
    products,
    scenario,
    train,
)
from prediff.errors import InputError

app = typer.Typer(
    help="Probabilistic precipitation nowcasting from weather radar.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, nowcast, scenario, plot, products, evaluate, train, calibrate):
    app.add_typer(module.app)
app.add_typer(download.app, name="download")


def main() -> None:
    handler = logging.StreamHandler()
    logger = logging.getLogger("prediff")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Unwinding, unlike the default, removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        sys.exit(f"prediff: {error}")
    except MemoryError:
        sys.exit("prediff: out of memory; use a smaller area, lead or batch size")
    finally:
        gc.freeze()  # Spares the exit a scan of the million objects that imports made.

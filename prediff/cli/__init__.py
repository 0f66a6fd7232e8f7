"""The `prediff` command. Each subcommand imports what it needs only when it runs."""

import gc
import logging
import re
import signal
import sys
from typing import Annotated

import typer

import prediff
from prediff.cli import (
    calibrate,
    demo,
    download,
    enso,
    evaluate,
    info,
    nowcast,
    plot,
    products,
    referee,
    scenario,
    train,
    verify,
    watch,
)
from prediff.errors import InputError

COMMANDS = (
    *(demo, info, nowcast, watch, scenario, plot, products),
    *(verify, evaluate, referee, train, calibrate, enso),
)
LESS_MEMORY = "use a smaller area, lead or batch size"

app = typer.Typer(
    help="Probabilistic precipitation nowcasting from weather radar.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in COMMANDS:
    app.add_typer(module.app)
app.add_typer(download.app, name="download")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"prediff {prediff.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command, and turn each fault that a user can mend into one message."""
    _prepare_process()
    try:
        app()
    except InputError as error:
        sys.exit(f"prediff: {error}")
    except MemoryError:
        sys.exit(f"prediff: out of memory; {LESS_MEMORY}")
    except RuntimeError as error:
        # torch's OutOfMemoryError is one, and CUDA, MPS and the CPU's allocator raise plain ones.
        if not re.search("out of memory|can't allocate memory|ALLOC_FAILED", str(error)):
            raise
        where = "" if "CPUAllocator" in str(error) else " on the GPU"
        sys.exit(f"prediff: out of memory{where}; {LESS_MEMORY}")
    finally:
        if "triton" in sys.modules:  # At the exit it would report frozen objects as leaks.
            gc.unfreeze()
        else:
            gc.freeze()  # Spares the exit a scan of the million objects that imports made.


def _prepare_process() -> None:
    handler = logging.StreamHandler()
    logger = logging.getLogger("prediff")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Unwinding, unlike the default, removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

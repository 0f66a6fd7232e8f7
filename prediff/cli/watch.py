"""`prediff watch`."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from typer import Exit, Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.io.destination import check_output

logger = logging.getLogger(__name__)
app = Typer()
REPEAT_SECONDS = 600


@app.command()
@reads_radar
@options.runs_model
def watch(
    inputs: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")],
    places: options.PlaceFiles = None,
    name_property: options.NameProperty = None,
    point: options.Points = None,
    lonlat: options.Lonlats = None,
    amount: options.Amounts = None,
    keep: Annotated[int, Option(min=1, help="How many forecasts stay in the folder.")] = 48,
    stall: Annotated[
        float | None,
        Option(min=0, help="Warn after these minutes with no new frame.", show_default="3 steps"),
    ] = None,
    poll: Annotated[
        float, Option(min=0, help="Seconds between looks at inputs that report no changes.")
    ] = 5,
    once: Annotated[bool, Option("--once", help="Bring the folder up to date, and end.")] = False,
    members: options.Members = 20,
    lead: options.Lead = 60,
    max_age: options.MaxAge = None,
    seed: options.Seed = 0,
    model: options.Model = "default",
    threshold: options.Thresholds = None,
    overwrite: options.Overwrite = False,
    *,
    running: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Forecast from each new radar frame, with an outlook, a viewer and a log of scores."""
    stop = Event()

    def end(*_: object) -> None:
        stop.set()  # in case a library swallows the exception
        raise KeyboardInterrupt

    with ExitStack() as stack:
        if not once:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, end))
            stack.enter_context(suppress(KeyboardInterrupt))
        for handler in logging.getLogger("prediff").handlers:
            handler.addFilter(_is_news)
            stack.callback(handler.removeFilter, _is_news)

        from prediff.nowcast.registry import load_forecaster
        from prediff.operations.watcher import Watcher, WatchSettings

        asked = places or point or lonlat
        settings = WatchSettings(
            members=members,
            lead=lead,
            seed=seed,
            places=options.named_places(None, point, lonlat, places, name_property)
            if asked
            else {},
            keep=keep,
            max_age=max_age,
            stall=stall,
            overwrite=overwrite,
            reading=reading,
            **options.given(thresholds=threshold, amounts=amount),
        )
        forecaster = load_forecaster(model, **running)
        watcher = Watcher(forecaster, inputs, output, settings)
        for path in watcher.folder.outlooks if places else ():
            check_output(path, "outlook", places or (), overwrite)
        if once:
            with watcher.folder.claimed():
                watcher.cycle()
            raise Exit(int(bool(watcher.faults)))
        logger.info("watching %s", ", ".join(map(str, inputs)))
        watcher.run(poll, stop)
    logger.info("stopped")


def _is_news(record: logging.LogRecord) -> bool:
    """A lasting fault is met in every cycle, but logged only every few minutes."""
    period = record.created // REPEAT_SECONDS
    return record.levelno < logging.WARNING or not next(_sightings(record.getMessage(), period))


@lru_cache(maxsize=256)
def _sightings(message: str, period: float) -> Iterator[int]:
    return count()

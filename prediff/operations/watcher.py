"""Keeps a model loaded, and forecasts from each new radar frame."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from stat import S_ISDIR
from threading import Event
from typing import Any

import numpy as np
import watchfiles
import xarray as xr

from prediff.data.simulator import simulate_storm
from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.io.destination import check_output
from prediff.io.forecast_file import open_forecast
from prediff.io.readers.files import existing_paths, find_files
from prediff.io.schema import DEFAULT_THRESHOLDS, checked_levels
from prediff.io.series import newest_time
from prediff.io.times import MINUTE
from prediff.nowcast.forecaster import Forecaster
from prediff.operations.context import open_context
from prediff.operations.outputs import CHECKSUM_ATTRIBUTE, OutputFolder
from prediff.operations.score_log import ScoreLog
from prediff.plots.viewer import plot_viewer
from prediff.products.maps import DEFAULT_AMOUNTS
from prediff.products.outlook import place_outlook, write_outlook
from prediff.products.places import PlacePixels

logger = logging.getLogger(__name__)
STALL_STEPS = 3
CLOCK_ERROR = np.timedelta64(1, "D")  # A frame further ahead of the clock has a wrong stamp.


@dataclass(frozen=True)
class WatchSettings:
    """What a watcher makes.

    Attributes:
        members: As for `Forecaster.stream`, like `lead`, `seed` and `thresholds`.
        places: The regions by name that get an outlook.
        amounts: The outlook's totals in mm.
        keep: How many forecasts stay in the folder.
        max_age: Frames that are more minutes old than this get no forecast.
        stall: The minutes without a new frame that count as a stalled feed; by default three steps.
        overwrite: Whether to replace files that have an output's name but are not prediff's.
        reading: The options of `open_radar`.
    """

    members: int = 20
    lead: float = 60
    seed: int = 0
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS
    places: dict[str, Any] = field(default_factory=dict)
    amounts: Sequence[float] = DEFAULT_AMOUNTS
    keep: int = 48
    max_age: float | None = None
    stall: float | None = None
    overwrite: bool = False
    reading: dict[str, Any] = field(default_factory=dict)


class Watcher:
    """Brings a folder of outputs up to date with folders of radar files.

    A step that fails is logged and tried again in the next cycle, and the others go on.

    Example:
        `Watcher(prediff.load_forecaster("default"), ["radar"], "live", WatchSettings()).run()`
    """

    def __init__(
        self,
        forecaster: Forecaster,
        inputs: Sequence[str | Path],
        output: str | Path,
        settings: WatchSettings,
    ) -> None:
        self.forecaster, self.settings = forecaster, settings
        self.inputs, self.folder = existing_paths(inputs), OutputFolder(Path(output))
        # Wrong settings are refused now, and not only when the first frame comes.
        sample = simulate_storm(shape=(32, 32), frames=forecaster.context_frames)
        forecaster.prepare(sample, settings.members, settings.lead, settings.seed)
        checked_levels(settings.thresholds, "thresholds")
        checked_levels(settings.amounts, "amounts")
        check = partial(check_output, inputs=self.inputs, overwrite=settings.overwrite)
        check(self.folder.viewer, "viewer")
        check(self.folder.scores, "score log")
        for path in self.folder.outlooks if settings.places else ():
            check(path, "outlook")
        self.faults: list[str] = []
        self._scores = ScoreLog(self.folder.scores, self.inputs, settings.reading)
        self._feed = _Feed(settings.stall)
        self._finished: int | None = None  # the state of the inputs that all outputs reflect
        self._shown: dict[str, str] = {}  # the forecast that the outlook and the viewer show
        self._pixels: PlacePixels | None = None
        self._stop = Event()

    def run(self, poll: float = 5, stop: Event | None = None) -> None:
        """Run a cycle at each change, until `stop` is set.

        The inputs are also listed every `poll` seconds, since network mounts report no changes.
        """
        self._stop, due = stop or Event(), 0.0
        with self.folder.claimed():
            for changes in watchfiles.watch(
                *self.inputs,
                watch_filter=lambda _, path: not self.folder.is_output(Path(path)),
                debounce=300,
                step=20,
                rust_timeout=200,
                yield_on_timeout=True,
                ignore_permission_denied=True,
                stop_event=self._stop,
            ):
                if changes or time.monotonic() >= due:
                    self.cycle()
                    due = time.monotonic() + poll

    def cycle(self) -> None:
        """Do whatever is left to do. `faults` then holds the messages of what failed."""
        self.faults = []
        self._attempt(self._update)
        self._feed.check(self.inputs[0])

    def _update(self) -> None:
        state = self._state_of_inputs()
        if state == self._finished and state is not None:
            return
        newest, radar = self._newest()
        self._feed.saw(newest)
        if newest is not None:
            self._attempt(self._forecast_and_show, newest, radar)
            self._attempt(self._verify, newest)
            self._attempt(self.folder.prune, self.settings.keep)
        self._finished = None if self.faults else state

    def _attempt(self, step: Callable[..., object], *arguments: Any) -> None:
        if self._stop.is_set():
            return
        try:
            step(*arguments)
        except Exception as fault:  # The next frame may well be sound, whatever this was.
            self.faults.append(str(fault))
            logger.error("%s", fault, exc_info=not isinstance(fault, InputError | OSError))

    def _state_of_inputs(self) -> int | None:
        """A number that changes with any input file; None for stores, which grow out of sight."""
        files = [file for file in find_files(self.inputs) if not self.folder.is_output(file)]
        states = []
        for file in files:
            with suppress(OSError):  # It may be gone again.
                status = file.stat()
                if S_ISDIR(status.st_mode):
                    return None
                states.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return hash(tuple(states))

    def _newest(self) -> tuple[np.datetime64 | None, xr.DataArray | None]:
        """The newest frame's time. If the feed is sound, one look gives the frames too."""
        limit = np.datetime64("now") + CLOCK_ERROR
        with suppress(InputError):
            radar = self._context(None)
            if (start := radar["time"].values[-1]) <= limit:
                return start, radar
        newest = newest_time(self.inputs, **self.settings.reading)
        if newest is not None and newest > limit:
            logger.warning("ignoring the frames that are stamped in the future, up to %s", newest)
            newest = newest_time(self.inputs, **self.settings.reading | {"end": str(limit)})
        return newest, None

    def _forecast_and_show(self, newest: np.datetime64, radar: xr.DataArray | None) -> None:
        radar = self._context(newest) if radar is None else radar
        self._feed.step = min([*np.diff(radar["time"].values), 20 * MINUTE])
        self._attempt(self._forecast, radar)
        self._catch_up(radar["time"].values[:-1])

    def _forecast(self, radar: xr.DataArray) -> None:
        path, checksum = self._save(radar)
        for show in (self._write_outlooks, self._write_viewer):
            if self._shown.get(show.__name__) != checksum:
                self._attempt(self._show, show, path, radar, checksum)

    def _show(self, show: Callable[..., None], path: Path, radar: xr.DataArray, mark: str) -> None:
        with open_forecast(path) as forecast:
            show(forecast, radar)
        self._shown[show.__name__] = mark

    def _catch_up(self, starts: np.ndarray) -> None:
        """Forecast from the frames that came late, or together with a newer one."""
        made = list(self.folder.forecasts())[-self.settings.keep :]
        for start in starts[starts > made[0]] if made else ():
            if not self.folder.forecast(start).exists() and not self._stop.is_set():
                with suppress(InputError):  # It was out of date when it came.
                    self._save(self._context(start))

    def _context(self, start: np.datetime64 | None) -> xr.DataArray:
        frames, settings = self.forecaster.context_frames, self.settings
        return open_context(self.inputs, frames, settings.max_age, at=start, **settings.reading)

    def _save(self, radar: xr.DataArray) -> tuple[Path, str]:
        """Write a forecast, unless there is one from the same frames and settings."""
        settings, start = self.settings, radar["time"].values[-1]
        request = settings.members, settings.lead, settings.seed
        used = radar[-self.forecaster.context_frames :]
        digest = hashlib.sha256(np.ascontiguousarray(used.values).data)
        about = request, settings.thresholds, self.forecaster.provenance(), used["time"].values
        digest.update(repr(about).encode())
        path, checksum = self.folder.forecast(start), digest.hexdigest()
        if checksum not in self.folder.forecasts().values():
            check_output(path, "forecast", self.inputs, settings.overwrite)
            stream = self.forecaster.stream(radar, *request, thresholds=settings.thresholds)
            stream.header.attrs[CHECKSUM_ATTRIBUTE] = checksum
            stream.save(path, overwrite=settings.overwrite)
            logger.info("wrote %s (%s)", path, stream)
        return path, checksum

    def _write_outlooks(self, forecast: xr.Dataset, radar: xr.DataArray) -> None:
        if not self.settings.places:
            return
        if self._pixels is None or not self._pixels.grid.matches(Grid.of(radar)):
            self._pixels = PlacePixels(self.settings.places, Grid.of(radar))
        outlook = place_outlook(forecast, self._pixels, amounts=self.settings.amounts)
        for path in self.folder.outlooks:
            write_outlook(outlook, path, self._pixels, overwrite=self.settings.overwrite)

    def _write_viewer(self, forecast: xr.Dataset, radar: xr.DataArray) -> None:
        places, overwrite = self.settings.places or None, self.settings.overwrite
        plot_viewer(forecast, radar, self.folder.viewer, places=places, overwrite=overwrite)

    def _verify(self, newest: np.datetime64) -> None:
        check_output(self.folder.scores, "score log", overwrite=self.settings.overwrite)
        self._scores.update([*map(self.folder.forecast, self.folder.forecasts())], newest)


class _Feed:
    """Says once when new frames stop coming, and once when they come again."""

    def __init__(self, stall_minutes: float | None) -> None:
        self.step: np.timedelta64 = 5 * MINUTE
        self._limit, self._stalled = stall_minutes, False
        self._newest: np.datetime64 | None = None
        self._since = time.monotonic()

    def saw(self, newest: np.datetime64 | None) -> None:
        if newest is not None and (self._newest is None or newest > self._newest):
            if self._stalled:
                logger.warning("the feed has resumed with the frame of %s UTC", str(newest)[:16])
            self._newest, self._since, self._stalled = newest, time.monotonic(), False

    def check(self, name: Path) -> None:
        limit = self._limit or STALL_STEPS * self.step / MINUTE
        if not self._stalled and time.monotonic() - self._since > 60 * limit:
            self._stalled = True
            last = "" if self._newest is None else f" after that of {str(self._newest)[:16]} UTC"
            logger.warning("%s: the feed has stalled; no frame%s for %g minutes", name, last, limit)

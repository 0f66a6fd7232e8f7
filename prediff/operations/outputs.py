"""The folder that `prediff watch` writes to, and which of its files are the watcher's own."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
from filelock import FileLock, Timeout

from prediff.atomic import STAGE_PREFIX
from prediff.errors import InputError

# It marks a forecast as the watcher's, and tells whether its frames or settings have changed.
CHECKSUM_ATTRIBUTE = "watch_checksum"
FORECAST_NAME = "forecast_%Y%m%dT%H%M.nc"
_FORECAST = re.compile(r"forecast_\d{8}T\d{4}\.nc")


class OutputFolder:
    """Names the outputs, and removes old forecasts but nothing else."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.viewer, self.scores = path / "latest.html", path / "scores.csv"
        self.outlooks = path / "outlook.csv", path / "outlook.geojson"
        self._lock = path / ".prediff-watch.lock"
        self._names = {each.name for each in (self.viewer, self.scores, self._lock, *self.outlooks)}
        self._checksums: dict[tuple[str, int], str | None] = {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other watchers out, since each would log the same scores."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._lock, blocking=False))
            except Timeout as error:
                raise InputError(f"{self.path}: another prediff watch is writing here") from error
            except OSError as error:
                raise InputError(f"{self.path}: cannot be written ({error.strerror})") from error
            yield

    def forecast(self, start: np.datetime64) -> Path:
        """The file of the forecast from `start`."""
        return self.path / start.astype("datetime64[s]").item().strftime(FORECAST_NAME)

    def is_output(self, path: Path) -> bool:
        """Whether a file has an output's name, so that a change in it is no news of the radar."""
        return STAGE_PREFIX in str(path) or path.name in self._names or _is_forecast(path)

    def forecasts(self) -> dict[np.datetime64, str]:
        """The checksum of each of the watcher's forecasts by its start, oldest first."""
        found: dict[np.datetime64, str] = {}
        known, self._checksums = self._checksums, {}
        for path in sorted(filter(_is_forecast, self.path.glob("forecast_*.nc"))):
            with suppress(OSError, ValueError):
                key = path.name, path.stat().st_mtime_ns
                self._checksums[key] = known[key] if key in known else _checksum(path)
                if checksum := self._checksums[key]:
                    start = datetime.strptime(path.name, FORECAST_NAME)
                    found[np.datetime64(start, "s")] = checksum
        return found

    def prune(self, keep: int) -> None:
        """Remove all but the newest `keep` forecasts."""
        for start in list(self.forecasts())[:-keep]:
            self.forecast(start).unlink(missing_ok=True)


def _is_forecast(path: Path) -> bool:
    return bool(_FORECAST.fullmatch(path.name))


def _checksum(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with h5py.File(path, locking=False) as file:
        value = file.attrs.get(CHECKSUM_ATTRIBUTE)
    return value.decode() if isinstance(value, bytes) else value

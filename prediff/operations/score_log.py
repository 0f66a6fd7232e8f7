"""A running log of scores, which grows as the radar for earlier forecasts arrives."""

import csv
import io
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError, NoFrames
from prediff.geometry.grid import Grid
from prediff.io.destination import kind_of
from prediff.io.forecast_file import open_forecast
from prediff.io.outages import OutageFinder
from prediff.io.readers.files import Paths
from prediff.io.series import open_between
from prediff.io.tables import as_text
from prediff.io.times import JITTER, MINUTE
from prediff.verification.errors import Crps, Errors
from prediff.verification.labelled import matching_times
from prediff.verification.metric import RAIN_THRESHOLDS
from prediff.verification.saved import NotObservedYet, rows_by_lead, verify_forecasts
from prediff.verification.thresholds import Contingency
from prediff.verification.uncertainty import Ranks

LATE = 60 * MINUTE  # A frame that is later than this is no longer waited for.
COLUMNS = ["start", "lead_minutes", "model", "time", "members", "pixels"]
SCORES = ["crps", "rmse", "mae", "mean_error", "csi_mean", "spread_error", "coverage_90"]
SCORERS = Crps(), Errors(), Contingency(RAIN_THRESHOLDS), Ranks()


class ScoreLog:
    """A CSV file with a row for each start, lead and model: the forecast's, and persistence.

    The file is the only record of what has been scored, so a restart repeats and loses nothing.
    """

    def __init__(self, path: Path, inputs: Paths, reading: dict[str, Any]) -> None:
        self.path, self._inputs, self._reading = path, inputs, reading
        self._starts: dict[Path, np.datetime64] = {}
        self._waiting: dict[Path, set[np.datetime64]] = {}  # the times that are not scored yet
        self._step: np.timedelta64 = MINUTE

    def update(self, forecasts: Sequence[Path], newest: np.datetime64) -> None:
        """Score each lead up to `newest` that has radar and is not in the log yet.

        Args:
            forecasts: The files, oldest first.
            newest: The time of the newest frame.
        """
        self._catch_up(forecasts)
        faults, radar = [], None
        read_until: np.datetime64 = np.datetime64(0, "s")
        for path, waiting in self._waiting.items():
            due = np.array(sorted(time for time in waiting if time <= newest + JITTER))
            try:
                if len(due) and due[-1] > read_until:
                    end = min(due[-1] + LATE, newest + JITTER)  # The next forecasts need these.
                    radar, read_until = self._frames(self._starts[path], end), end
                if len(due) and radar is not None:
                    seen = due[matching_times(due, radar["time"].values) >= 0]
                    waiting -= self._score(path, seen, radar) if len(seen) else set()
                waiting -= {time for time in due if time < newest - LATE}
            except InputError as fault:  # One damaged forecast must not hold up the others.
                faults.append(fault)
        if faults:
            raise faults[0]

    def _catch_up(self, forecasts: Sequence[Path]) -> None:
        starts, waiting = dict(self._starts), dict(self._waiting)
        for path in forecasts:
            if path not in starts:
                with open_forecast(path) as forecast:  # Its name leaves out the seconds.
                    starts[path] = _seconds(forecast["forecast_reference_time"])[()]
                    times = _seconds(forecast["time"])
                waiting[path], self._step = set(times), times[0] - starts[path]
        logged = {} if self._starts else self._logged(set(starts.values()))
        self._starts = {path: starts[path] for path in forecasts}
        self._waiting = {
            path: waiting[path] - logged.get(starts[path], set()) for path in forecasts
        }

    def _logged(self, starts: Collection[np.datetime64]) -> dict[np.datetime64, set[np.datetime64]]:
        logged: dict[str, set[np.datetime64]] = {f"{start}Z": set() for start in starts}
        if kind_of(self.path) == "score log":
            with self.path.open(encoding="utf-8", errors="replace") as lines:
                for row in csv.DictReader(line for line in lines if line.endswith("\n")):
                    if row["start"] in logged:
                        logged[row["start"]].add(np.datetime64(row["time"].rstrip("Z"), "s"))
        return dict(zip(starts, logged.values(), strict=True))

    def _score(self, path: Path, times: np.ndarray, radar: xr.DataArray) -> set[np.datetime64]:
        start = self._starts[path]
        with open_forecast(path) as forecast:
            try:
                report = verify_forecasts(forecast.sel(time=times), radar, SCORERS)
            except NotObservedYet:  # The frames hold no data.
                return set()
        model, rows, scored = forecast.attrs["model"], [], set()
        for row in rows_by_lead(report):
            scored.add(time := start + np.timedelta64(round(60 * row["lead_minutes"]), "s"))
            ours = row["model"] == "forecast"
            rows.append(
                row
                | {"start": f"{start}Z", "time": f"{time}Z", "members": 1}
                | ({"model": as_text(model), "members": report["members"]} if ours else {})
            )
        self._append(rows)
        return scored

    def _frames(self, first: np.datetime64, last: np.datetime64) -> xr.DataArray | None:
        """The radar with its outages as NaN, which a lead that is scored alone would not show."""
        most = int(1.25 * (last - first) / self._step) + 2  # Volume scans may come early.
        with suppress(NoFrames):
            radar = open_between(self._inputs, first, last, most, **self._reading)
            outages, times = OutageFinder(Grid.of(radar)), radar["time"].values
            for frame, wait in zip(radar.values, np.diff(times, prepend=times[0]), strict=True):
                frame[outages.mask(frame, wait / MINUTE)] = np.nan
            return radar
        return None

    def _append(self, rows: list[dict[str, Any]]) -> None:
        """All of the rows or none. Rewriting a log of years at each step would be too slow."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        fresh = kind_of(self.path) != "score log"
        writer.writerows([[*COLUMNS, *SCORES]] if fresh else [])
        writer.writerows([_cell(row.get(name)) for name in (*COLUMNS, *SCORES)] for row in rows)
        try:
            with self.path.open("wb+" if fresh else "rb+", buffering=0) as log:
                _write_after_last_line(log, text.getvalue().encode())
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written ({error.strerror})") from error


def _write_after_last_line(log: Any, content: bytes) -> None:
    """A power cut may have left half a line, and a full disk must not."""
    tail = log.seek(max(log.seek(0, os.SEEK_END) - 2**16, 0))
    end = log.seek(tail + log.read().rfind(b"\n") + 1)
    try:
        while content:
            content = content[log.write(content) :]
        end = log.tell()
    finally:
        log.truncate(end)


def _cell(value: Any) -> Any:
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.6g}" if np.isfinite(value) else ""
    return int(value) if isinstance(value, float) else value


def _seconds(times: xr.DataArray) -> Any:
    return times.values.astype("datetime64[s]")

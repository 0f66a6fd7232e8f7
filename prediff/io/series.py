"""Radar files put in time order, and read as one array in mm/h."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import GRID_MAPPING, Grid, Region
from prediff.io.readers import scan_paths
from prediff.io.readers.files import Paths
from prediff.io.readers.source import EVERYWHERE, ReadOptions, Source, reading
from prediff.io.units import MARSHALL_PALMER, require_units, to_rate

Time = str | datetime | np.datetime64
RATE_ATTRS = {"standard_name": "lwe_precipitation_rate", "units": "mm h-1"}
MAX_SIDE_PIXELS = 16_000
MAX_VALUES = 2**32
STAMP_PRECISION = "30s"  # Producers stamp frames a few seconds off the step.


class Series:
    """The frames of sources that share a grid and a quantity, in time order and not yet read."""

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        at: Time | None = None,
        units: str | None = None,
        zr: tuple[float, float] = MARSHALL_PALMER,
    ) -> None:
        frames: dict[np.datetime64, list[tuple[Source, int]]] = defaultdict(list)
        for source in sources:
            for index, time in enumerate(_round(source.times)):
                frames[time].append((source, index))
        self.times = _times_until(np.array(sorted(frames)), at, sources[0].name)
        self._frames = [frames[time] for time in self.times]
        used = dict.fromkeys(source for frame in self._frames for source, _ in frame)
        self._units = {each: require_units(units or each.units, each.name) for each in used}
        self._zr = zr
        self.newest = self._frames[-1][0][0]
        if max(self.grid.shape) > MAX_SIDE_PIXELS:
            size = "x".join(map(str, self.grid.shape))
            raise InputError(
                f"{self.newest.name}: {size} is over the limit of {MAX_SIDE_PIXELS} pixels a side"
            )
        for source in used:
            self._check_alike(source)

    @property
    def grid(self) -> Grid:
        return self.newest.grid

    @property
    def step(self) -> np.timedelta64:
        """The most common time between frames."""
        if len(self.times) < 2:
            raise InputError(f"{self.newest.name}: only one frame, and at least two are needed")
        gaps, counts = np.unique(np.diff(self.times), return_counts=True)
        return gaps[counts.argmax()]

    def name_at(self, position: int) -> str:
        return self._frames[position][0][0].name

    def read(self, positions: Sequence[int], region: Region = EVERYWHERE) -> tuple[np.ndarray, int]:
        """Frames (time, y, x) in mm/h, and how many impossible values in them became NaN."""
        shape = (self.grid.y.values[region[0]].size, self.grid.x.values[region[1]].size)
        if len(positions) * shape[0] * shape[1] > MAX_VALUES:
            raise InputError(
                f"{self.newest.name}: {len(positions)} frames of this grid are over the limit of "
                f"{4 * MAX_VALUES / 2**30:.0f} GiB; read fewer with `last`"
            )
        rates, impossible, done = np.empty((len(positions), *shape), np.float32), 0, 0
        for source, run in groupby((self._frames[p][0] for p in positions), lambda at: at[0]):
            indices = [index for _, index in run]
            rates[done : done + len(indices)], count = self._read_source(source, indices, region)
            done, impossible = done + len(indices), impossible + count
        for position, rate in zip(positions, rates, strict=True):
            (first, _), *repeats = self._frames[position]
            for source, index in repeats:
                repeat = self._read_source(source, [index], region)[0][0]
                if not np.array_equal(rate, repeat, equal_nan=True):
                    time = self.times[position]
                    raise InputError(f"{first.name} and {source.name} differ at the time {time}")
        return rates, impossible

    def to_array(self, positions: Sequence[int]) -> xr.DataArray:
        rates, impossible = self.read(positions)
        radar = radar_array(rates, self.times[list(positions)], self.grid)
        radar.attrs |= {**self.newest.credit, "invalid_pixels": impossible}
        radar.encoding["source"] = self.newest.name
        return radar

    def _read_source(
        self, source: Source, indices: list[int], region: Region
    ) -> tuple[np.ndarray, int]:
        units, hours = self._units[source], source.period_hours
        if units.kind == "amount" and hours is None:
            hours = self.step / np.timedelta64(1, "h")
        with reading(source.name):
            return to_rate(source.read(indices, region), units, hours or 1.0, self._zr)

    def _check_alike(self, source: Source) -> None:
        both = f"{source.name} and {self.newest.name}"
        if not source.grid.matches(self.grid):
            raise InputError(f"{both} are on different grids")
        theirs, ours = self._quantity(source), self._quantity(self.newest)
        if theirs != ours:
            raise InputError(f"{both} mix two products, {theirs} and {ours}; give only one")

    def _quantity(self, source: Source) -> str:
        kind, hours = self._units[source].kind, source.period_hours
        return f"amount over {60 * hours:.0f} min" if kind == "amount" and hours else kind


def open_radar(
    paths: Paths, *, at: Time | None = None, last: int | None = None, **options: Any
) -> xr.DataArray:
    """Read radar files or folders, in any order, as (time, y, x) in mm/h; NaN is no coverage.

    Args:
        at: The time (UTC) of the last frame to read; by default the newest.
        last: Read only this many frames, the latest ones.
        options: Those of `ReadOptions`: units, variable, zr, importer, step and pixel_km.
    """
    settings = ReadOptions(**options)
    sources = scan_paths(paths, settings, last, None if at is None else _parse_time(at))
    series = Series(sources, at=at, units=settings.units, zr=settings.zr)
    return series.to_array(range(len(series.times))[-last if last else 0 :])


def open_between(
    paths: Paths, first: np.datetime64, end: np.datetime64, most: int, /, **options: Any
) -> xr.DataArray:
    """Whichever frames there are from `first` to `end`, which are at most `most`."""
    settings = ReadOptions(**options)
    series = Series(scan_paths(paths, settings, most, end), units=settings.units, zr=settings.zr)
    positions = np.flatnonzero((series.times >= first) & (series.times <= end))
    if not len(positions):
        raise InputError(
            f"{series.newest.name}: no frames from {str(first)[:19]} to {str(end)[:19]}"
        )
    return series.to_array(positions.tolist())


def radar_array(rates: np.ndarray, times: np.ndarray, grid: Grid) -> xr.DataArray:
    attrs = RATE_ATTRS | ({"grid_mapping": GRID_MAPPING} if grid.mapping else {})
    coords = {"time": xr.Variable("time", times, {"standard_name": "time"}), **grid.coords}
    return xr.DataArray(rates, coords, ("time", "y", "x"), "precip_intensity", attrs)


def _round(times: np.ndarray) -> np.ndarray:
    return pd.DatetimeIndex(times).round(STAMP_PRECISION).to_numpy("datetime64[s]")


def _times_until(times: np.ndarray, at: Time | None, name: str) -> np.ndarray:
    if not len(times):
        raise InputError(f"{name}: holds no frames")
    if at is None:
        return times
    end = _parse_time(at)
    if end not in times:
        raise InputError(f"--at {at}: no frame then; they run from {times[0]} to {times[-1]} UTC")
    return times[times <= end]


def _parse_time(at: Time) -> np.datetime64:
    try:
        stamp = pd.to_datetime(at, utc=True, format="ISO8601").tz_localize(None)
    except ValueError as error:
        raise InputError(f"--at {at}: not an ISO time such as 2025-03-09T15:10") from error
    return _round(np.array([stamp.to_datetime64()]))[0]

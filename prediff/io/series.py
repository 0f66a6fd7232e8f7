"""Radar files put in time order, and read as one array in mm/h."""

import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError, NoFrames
from prediff.geometry.grid import GRID_MAPPING, Grid, Region
from prediff.io.checks import check_coverage, check_not_running
from prediff.io.readers import scan_paths
from prediff.io.readers.cf import PERIOD_ATTRIBUTE, scan_dataset
from prediff.io.readers.files import Paths
from prediff.io.readers.source import EVERYWHERE, Damaged, NotObserved, ReadOptions, Source
from prediff.io.times import (
    JITTER,
    MINUTE,
    Time,
    parse_time,
    round_stamps,
    stamped_at,
    steady_times,
    steps_between,
    time_step,
)
from prediff.io.units import MARSHALL_PALMER, require_units

logger = logging.getLogger(__name__)
RATE_ATTRS = {"standard_name": "lwe_precipitation_rate", "units": "mm h-1"}
MAX_SIDE_PIXELS = 16_000
MAX_VALUES = 2**32


class Series:
    """The frames of sources that share a grid and a quantity, in time order and not yet read.

    Args:
        sources: In any order. Several may hold a time, if they hold the same frame.
        at: The time of the last frame to keep; by default the newest.
        zr: The a and b of Z = a R^b, for reflectivity.

    Attributes:
        times: Each frame's time (UTC), moved onto the step where it is seconds off.
        newest: The source of the last frame.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        at: Time | None = None,
        zr: tuple[float, float] = MARSHALL_PALMER,
    ) -> None:
        self._sources, self._zr = list(sources), zr
        self._faults: dict[tuple[Source, int], str] = {}
        stamps = np.concatenate([source.times for source in sources]).astype("datetime64[s]")
        if not len(stamps):
            raise NoFrames(f"{sources[0].name}: holds no frames")
        order = np.argsort(stamps, kind="stable")
        self._owners = np.repeat(np.arange(len(sources)), [len(s.times) for s in sources])[order]
        self._indices = np.concatenate([np.arange(len(source.times)) for source in sources])[order]
        firsts = np.unique(round_stamps(stamps[order]), return_index=True)[1]
        stamps = stamps[order][firsts]
        count = len(stamps) if at is None else _frames_until(stamps, at)
        self._bounds = np.append(firsts, len(order))[: count + 1]
        self.times = steady_times(stamps[:count])
        self.newest = self.source_at(-1)

        if max(self.grid.shape) > MAX_SIDE_PIXELS:
            size = "x".join(map(str, self.grid.shape))
            raise InputError(
                f"{self.newest.name}: {size} is over the limit of {MAX_SIDE_PIXELS} pixels a side"
            )
        self.units = require_units(self.newest.units, self.newest.name)
        for owner in np.unique(self._owners[: self._bounds[-1]]):
            self._check_alike(self._sources[owner])

    @property
    def grid(self) -> Grid:
        """The grid of all frames."""
        return self.newest.grid

    @cached_property
    def step(self) -> np.timedelta64:
        """The time between frames that have none absent between them."""
        if len(self.times) < 2:
            raise InputError(f"{self.newest.name}: only one frame, and at least two are needed")
        return time_step(self.times)

    def source_at(self, position: int) -> Source:
        """The source that holds a frame."""
        return self._copies(position)[0][0]

    def name_at(self, position: int) -> str:
        """The name of the file that holds a frame."""
        return self.source_at(position).name

    def period_at(self, position: int) -> np.timedelta64 | None:
        """The time over which a frame's amount fell, if its file says."""
        return _period(*self._copies(position)[0])

    def unstated_period(self, positions: Sequence[int]) -> np.timedelta64:
        """The period of amounts that state none: the step around them, unless that changes."""
        times = self.times[max(min(positions) - 1, 0) : max(positions) + 2]
        if len(times) > 1:
            waits, step = np.diff(times), time_step(times)
            # Equal longer waits in a row could be absent frames, or longer periods.
            longer = (steps_between(times) > 1) | (waits > 1.2 * step) | (waits < 0.8 * step)
            if not (longer[1:] & (waits[1:] == waits[:-1])).any():
                return step
        cause = "the frames are unevenly spaced" if len(times) > 1 else "there is only one frame"
        raise InputError(
            f"{self.newest.name}: its amounts state no period, and {cause}; "
            "give the minutes over which each fell with --period"
        )

    def overlap(self, positions: Sequence[int]) -> np.timedelta64 | None:
        """The period of the last of these frames that begins before the one before it ends."""
        for position in positions[:0:-1]:
            period, wait = self.period_at(position), self.times[position] - self.times[position - 1]
            if period is not None and period > 1.2 * wait + JITTER:
                return period
        return None

    def read(
        self, positions: Sequence[int], region: Region = EVERYWHERE, need_last: bool = False
    ) -> tuple[np.ndarray, int]:
        """Frames (time, y, x) in mm/h, and how many impossible values in them became NaN.

        A damaged frame is all NaN and is named in the log. With `need_last`, it is an error if
        that is the last one.
        """
        shape = (self.grid.y.values[region[0]].size, self.grid.x.values[region[1]].size)
        if len(positions) * shape[0] * shape[1] > MAX_VALUES:
            raise InputError(
                f"{self.newest.name}: {len(positions)} frames of this grid are over the limit of "
                f"{4 * MAX_VALUES / 2**30:.0f} GiB; read fewer with `last`"
            )
        rates, impossible, done = np.empty((len(positions), *shape), np.float32), 0, 0
        frames, known = [self._copies(position) for position in positions], len(self._faults)
        unstated = any(source.periods is None for copies in frames for source, _ in copies)
        step = self.unstated_period(positions) if unstated and self.units.kind == "amount" else None
        for source, run in groupby((copies[0] for copies in frames), lambda copy: copy[0]):
            indices = [index for _, index in run]
            impossible += self._fill(
                rates[done : done + len(indices)], source, indices, region, step
            )
            done += len(indices)
        for position, rate, (first, *others) in zip(positions, rates, frames, strict=True):
            for other in others:
                repeat = np.empty((1, *shape), np.float32)
                self._fill(repeat, other[0], [other[1]], region, step)
                if first in self._faults:
                    first, rate[:] = other, repeat[0]
                elif other not in self._faults and not np.array_equal(rate, repeat[0], True):
                    both = f"{first[0].name} and {other[0].name}"
                    raise InputError(f"{both} differ at the time {self.times[position]}")
        if need_last and all(copy in self._faults for copy in frames[-1]):
            raise Damaged(self._faults[frames[-1][0]])
        for fault in dict.fromkeys(list(self._faults.values())[known:]):
            logger.warning("%s; treated as absent", fault)
        return rates, impossible

    def read_checked(
        self, positions: Sequence[int], need_last: bool = False
    ) -> tuple[np.ndarray, int]:
        """Like `read`, but refuses values that show that the files are misunderstood."""
        rates, impossible = self.read(positions, need_last=need_last)
        check_coverage(rates, impossible, self.newest.name)
        if self.units.kind == "amount" and self.newest.periods is None:
            check_not_running(rates, self.newest.name)
        return rates, impossible

    def to_array(self, positions: Sequence[int], need_last: bool = False) -> xr.DataArray:
        """Frames as `open_radar` gives them."""
        rates, impossible = self.read_checked(positions, need_last)
        radar = radar_array(rates, self.times[list(positions)], self.grid)
        radar.attrs |= {**self.newest.credit, "invalid_pixels": impossible}
        if (period := self.overlap(positions)) is not None:
            radar.attrs[PERIOD_ATTRIBUTE] = float(period / MINUTE)
        elif len(periods := {self.period_at(at) for at in positions}) > 1 and None not in periods:
            minutes = np.array([self.period_at(at) for at in positions]) / MINUTE
            radar.coords[PERIOD_ATTRIBUTE] = "time", minutes
        radar.encoding["source"] = self.newest.name
        return radar

    def _copies(self, position: int) -> list[tuple[Source, int]]:
        """Each source that holds a frame, and the frame's index there."""
        position = range(len(self._bounds) - 1)[position]
        span = range(*self._bounds[position : position + 2])
        return [(self._sources[self._owners[i]], int(self._indices[i])) for i in span]

    def _fill(
        self,
        out: np.ndarray,
        source: Source,
        indices: list[int],
        region: Region,
        step: np.timedelta64 | None,
    ) -> int:
        try:
            return source.read_rates(indices, region, self._zr, step, out)[1]
        except Damaged as fault:
            if len(indices) > 1:  # The other frames of the file may be whole.
                singly = enumerate(indices)
                return sum(self._fill(out[n : n + 1], source, [i], region, step) for n, i in singly)
            out[:], self._faults[source, indices[0]] = np.nan, str(fault)
            return 0

    def _check_alike(self, source: Source) -> None:
        both = f"{source.name} and {self.newest.name}"
        if not source.grid.matches(self.grid):
            raise InputError(f"{both} are on different grids")
        theirs, ours = _quantity(source), _quantity(self.newest)
        # Amounts may change their period, but not lie within each other.
        if theirs != ours and not (
            theirs[0] == ours[0] == "amount" and not _periods_meet(source, self.newest)
        ):
            kinds = [f"{kind} over {n:.0f} min" if n else kind for kind, n in (theirs, ours)]
            raise InputError(f"{both} mix two products, {' and '.join(kinds)}; give only one")


def open_radar(
    paths: Paths, *, at: Time | None = None, last: int | None = None, **options: Any
) -> xr.DataArray:
    """Read radar files or folders, in any order, as (time, y, x) in mm/h; NaN is no coverage.

    A damaged file is named in the log and counts as absent, unless it holds the last frame.

    Args:
        paths: Files, folders, Zarr stores, or tar and zip files.
        at: The time (UTC) of the last frame to read; by default the newest.
        last: Read only this many frames, the latest ones.
        options: Those of `ReadOptions`, such as `units`, `variable`, `level` and `start`.

    Returns:
        The frames. Amounts of varying period also get the coordinate `averaging_minutes`.

    Example:
        `radar = open_radar("radar/", at="2025-03-09T15:10", last=4)`
    """
    series = open_series(paths, at=at, last=last, **options)
    return series.to_array(range(len(series.times))[-last if last else 0 :], need_last=True)


def open_series(
    paths: Paths, *, at: Time | None = None, last: int | None = None, **options: Any
) -> Series:
    """Like `open_radar`, but with no image read yet, and perhaps more than the `last` frames."""
    settings = ReadOptions(**options)
    scan = scan_paths(paths, settings, last, None if at is None else parse_time(at))
    if at is None and settings.end is None:
        scan.require_newest()
    try:
        series = Series(scan.sources, at=at, zr=settings.zr)
    except NoFrames as error:  # The frame may be in a damaged file.
        raise NoFrames("; ".join(map(str, [error, *scan.damaged.values()][:3]))) from None
    scan.report()
    return series


def series_in_memory(
    radar: xr.DataArray | xr.Dataset, name: str, at: Time | None = None, **options: Any
) -> Series:
    """An xarray object, read as a file would be. Messages call it `name`, unless it has a file."""
    settings = ReadOptions(**options)
    dataset = radar if isinstance(radar, xr.Dataset) else radar.to_dataset(name="radar")
    source = scan_dataset(dataset, settings, radar.encoding.get("source", name))
    return Series([source.told(settings)], at=at, zr=settings.zr)


def open_grid(paths: Paths, at: Time | None = None, **options: Any) -> Grid:
    """The grid of the newest frame up to `at`, without reading an image."""
    scan = scan_paths(paths, ReadOptions(**options), 1, None if at is None else parse_time(at))
    return Series(scan.sources, at=at).grid


def open_between(
    paths: Paths, first: np.datetime64, end: np.datetime64, most: int, /, **options: Any
) -> xr.DataArray:
    """Whichever frames there are from `first` to `end`, which are at most `most`.

    Raises:
        NoFrames: If there are none.
    """
    settings = ReadOptions(**options)
    scan = scan_paths(paths, settings, most, end)
    scan.report()
    series = Series(scan.sources, zr=settings.zr)
    positions = np.flatnonzero((series.times >= first - JITTER) & (series.times <= end + JITTER))
    if not len(positions):
        raise NoFrames(f"{series.newest.name}: no frames from {str(first)[:19]} to {str(end)[:19]}")
    return series.to_array(positions.tolist())


def newest_time(paths: Paths, **options: Any) -> np.datetime64 | None:
    """The time of the newest observed frame in a whole file, or None if there is none yet.

    It reads no image, and of many files with times in their names it opens only the last few.
    """
    try:
        sources = scan_paths(paths, ReadOptions(**options), frames=1).sources
    except NoFrames, Damaged, NotObserved:
        return None
    return round_stamps(np.concatenate([source.times for source in sources])).max()


def radar_array(rates: np.ndarray, times: np.ndarray, grid: Grid) -> xr.DataArray:
    """Frames (time, y, x) in mm/h with their CF coordinates and attributes."""
    attrs = RATE_ATTRS | ({"grid_mapping": GRID_MAPPING} if grid.mapping else {})
    coords = {"time": xr.Variable("time", times, {"standard_name": "time"}), **grid.coords}
    return xr.DataArray(rates, coords, ("time", "y", "x"), "precip_intensity", attrs)


def _frames_until(stamps: np.ndarray, at: Time) -> int:
    index = stamped_at(stamps, parse_time(at))
    if index is None:
        first, last = round_stamps(stamps[[0, -1]])
        raise NoFrames(f"--at {at}: no frame then; they run from {first} to {last} UTC")
    return index + 1


def _period(source: Source, index: int) -> np.timedelta64 | None:
    return None if source.periods is None else source.periods[index]


def _quantity(source: Source) -> tuple[str, int]:
    """The kind, and for amounts the minutes of the last period, or 0 if it is not stated."""
    kind, period = require_units(source.units, source.name).kind, _period(source, -1)
    return kind, round(period / MINUTE) if kind == "amount" and period is not None else 0


def _periods_meet(one: Source, other: Source) -> bool:
    if one.periods is None or other.periods is None:
        return False
    start = max((each.times - each.periods).min() for each in (one, other))
    return bool(min(one.times.max(), other.times.max()) - start > JITTER)

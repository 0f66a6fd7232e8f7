"""The description of radar frames that every reader fills, before any image is read."""

import math
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.destination import KIND_ATTRIBUTE
from prediff.io.times import MINUTE, Time, parse_span
from prediff.io.units import MARSHALL_PALMER, require_units, to_rate

FORECAST_ATTRIBUTE = "prediff_format_version"  # marks the files that prediff wrote
EVERYWHERE: Region = (slice(None), slice(None))
BLOCK_PIXELS = 2**16  # converted at once, which stay in the cache
_REQUIRED = object()


class Damaged(InputError):
    """A file that cannot be read. Its frames count as absent, unless it is the newest."""


class NotObserved(InputError):
    """A file that holds a forecast. It is passed over if there is anything else."""


@dataclass(frozen=True)
class ReadOptions:
    """What files may leave unsaid. Each option that is given replaces what the files say.

    Attributes:
        units: The units after gain and offset, such as "mm/h", "mm" or "dBZ".
        variable: The NetCDF variable or ODIM quantity, if there are several.
        zr: The a and b of Z = a R^b, for reflectivity.
        importer: The name of a pysteps importer to read every file with.
        step: The minutes between the frames of a `.npy` array.
        pixel_km: The pixel size of an input with no coordinates; 1 for a `.npy` array.
        gain, offset: A value is the stored number times `gain`, plus `offset`.
        no_echo: The stored number that means dry, or NaN if all masked pixels are dry.
        period: The minutes over which each amount fell.
        level: The height level or band, counted from 0.
        start, end: The first and last time (UTC) to read. A date stands for the whole day.
    """

    units: str | None = None
    variable: str | None = None
    zr: tuple[float, float] = MARSHALL_PALMER
    importer: str | None = None
    step: float | None = None
    pixel_km: float | None = None
    gain: float | None = None
    offset: float | None = None
    no_echo: float | None = None
    period: float | None = None
    level: int | None = None
    start: Time | None = None
    end: Time | None = None

    def __post_init__(self) -> None:
        for name in ("zr", "step", "pixel_km", "gain", "period"):
            value = getattr(self, name)
            if value is not None and not all(0 < each < 1e6 for each in np.ravel(value)):
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        if not math.isfinite(self.offset or 0):
            raise InputError(f"--offset must be a number, not {self.offset}")
        parse_span(self.start, self.end)

    def choose_level(self, name: str, labels: Sequence[object], default: int | None = None) -> int:
        """The index of the level or band to read, among those with these labels."""
        level = default if self.level is None else self.level
        if len(labels) == 1 and not level:
            return 0
        if level is None or not 0 <= level < len(labels):
            listed = ", ".join(f"{index} ({label})" for index, label in enumerate(labels))
            raise InputError(f"{name}: choose one of its levels with --level: {listed}")
        return level


@dataclass(frozen=True)
class Encoding:
    """How stored numbers become values. A stored NaN is no coverage, unless it is in `no_echo`.

    Attributes:
        gain, offset: A value is the stored number times `gain`, plus `offset`.
        no_echo: The stored numbers that mean dry.
        no_coverage: The stored numbers that mean unobserved.
        valid: The lowest and highest stored number that is a value; others are unobserved.
    """

    gain: float = 1.0
    offset: float = 0.0
    no_echo: tuple[float, ...] = ()
    no_coverage: tuple[float, ...] = ()
    valid: tuple[float, float] | None = None

    def told(self, options: ReadOptions) -> Encoding:
        """With the user's gain, offset and no-echo value in place of the file's."""
        told = {"gain": options.gain, "offset": options.offset}
        changes: dict[str, Any] = {name: v for name, v in told.items() if v is not None}
        if (dry := options.no_echo) is not None:
            masked = self.no_coverage if math.isnan(dry) else ()
            changes["no_echo"] = (*self.no_echo, dry, *masked)
            changes["no_coverage"] = tuple(set(self.no_coverage) - {dry, *masked})
        return replace(self, **changes)

    def decode(self, codes: np.ndarray, dry: float) -> np.ndarray:
        """Float32 values, which are `dry` where there is no echo and NaN where no coverage."""
        with np.errstate(over="ignore"):
            if self.gain != 1 or self.offset:
                values = (codes * np.float64(self.gain) + self.offset).astype(np.float32)
            else:
                values = codes.astype(np.float32)
            if self.valid:
                values[(codes < self.valid[0]) | (codes > self.valid[1])] = np.nan
            for code in self.no_echo:
                np.putmask(values, np.isnan(codes) if math.isnan(code) else codes == code, dry)
            for code in self.no_coverage:
                if not math.isnan(code):
                    np.putmask(values, codes == code, np.nan)
        return values


@dataclass(frozen=True, eq=False)
class Source:
    """The observed frames of one file, or of one array.

    Attributes:
        name: What messages call it.
        times: Each frame's time (UTC). An amount's time is the end of its period.
        units: Those of the decoded values, as the file spells them.
        read: From indices of frames and a region to the stored numbers (time, y, x).
        periods: The time over which each frame's amount fell, if the file says.
        credit: The producer and terms, as `source` and `license`.
        format: The file's format and the variable that is read, in words.
        path: The file on disk, which may be a container of many.
    """

    name: str
    times: np.ndarray
    grid: Grid
    units: str | None
    read: Callable[[Sequence[int], Region], np.ndarray]
    periods: np.ndarray | None = None
    credit: dict[str, str] = field(default_factory=dict)
    encoding: Encoding = Encoding()
    format: str = "array"
    path: Path = Path()

    def told(self, options: ReadOptions) -> Source:
        """As the user's options correct it, and without the frames outside their dates."""
        periods = self.periods
        if options.period:
            periods = np.full(len(self.times), np.timedelta64(round(60 * options.period), "s"))
        units, encoding = options.units or self.units, self.encoding.told(options)
        first, last = parse_span(options.start, options.end)
        told = replace(self, units=units, periods=periods, encoding=encoding)
        return told.only((self.times >= first) & (self.times <= last))

    def read_rates(
        self,
        indices: Sequence[int],
        region: Region = EVERYWHERE,
        zr: tuple[float, float] = MARSHALL_PALMER,
        step: np.timedelta64 | None = None,
        out: np.ndarray | None = None,
    ) -> tuple[np.ndarray, int]:
        """Frames (time, y, x) in mm/h, and how many impossible values in them became NaN.

        Amounts that state no period fell over `step`, or else over an hour.
        The rates are written to `out` if given.
        """
        units = require_units(self.units, self.name)
        dry = -np.inf if units.kind == "reflectivity" else 0
        with reading(self.name):
            codes = self.read(indices, region)
            rates, impossible = np.empty(codes.shape, np.float32) if out is None else out, 0
            if codes.shape != rates.shape:
                raise ValueError("its size changed while it was read")
            rows = max(BLOCK_PIXELS // max(codes.shape[2], 1), 1)
            for frame, index in enumerate(indices):
                period = step if self.periods is None else self.periods[index]
                hours = 1.0 if period is None else float(period / (60 * MINUTE))
                for top in range(0, codes.shape[1], rows):
                    values = self.encoding.decode(codes[frame, top : top + rows], dry)
                    rates[frame, top : top + rows], count = to_rate(values, units, hours, zr)
                    impossible += count
        return rates, impossible

    def only(self, kept: np.ndarray) -> Source:
        """The frames for which `kept` is true."""
        if kept.all():
            return self
        stored = np.flatnonzero(kept)
        return replace(
            self,
            times=self.times[kept],
            periods=None if self.periods is None else self.periods[kept],
            read=lambda indices, region: self.read(stored[list(indices)].tolist(), region),
        )


def one_frame(end: object, start: object = None) -> dict[str, Any]:
    """The `times` and `periods` of a source with one frame."""
    times = np.array([end], "datetime64[s]")
    period = times - np.array([start or end], "datetime64[s]")
    return {"times": times, "periods": period if period[0] > np.timedelta64(0, "s") else None}


def refuse_forecast(name: str, attributes: Container[str]) -> None:
    """Raise `NotObserved` if a file's attributes or tags mark it as prediff's own output."""
    if FORECAST_ATTRIBUTE in attributes or KIND_ATTRIBUTE in attributes:
        raise NotObserved(f"{name}: holds a forecast, not radar")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report whatever a damaged file makes the libraries raise as a fault in that file."""
    try:
        yield
    except InputError:
        raise
    except (
        *(OSError, EOFError, RuntimeError, LookupError, ValueError, TypeError, AttributeError),
        *(OverflowError, zlib.error, tarfile.TarError, zipfile.BadZipFile),
    ) as error:
        raise Damaged(f"{name}: damaged, incomplete or of another format ({error})") from error


def hdf_attribute(name: str, *groups: Any, default: Any = _REQUIRED) -> Any:
    """An HDF5 attribute as a Python value, from the first of the groups that has it."""
    for group in groups:
        if group is not None and name in group.attrs:
            value = np.asarray(group.attrs[name]).item(0)
            return value.decode(errors="replace") if isinstance(value, bytes) else value
    if default is _REQUIRED:
        raise KeyError(f"no attribute {name}")
    return default

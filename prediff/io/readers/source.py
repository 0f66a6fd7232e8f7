"""What every reader reports about a file before any image is read."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.units import MARSHALL_PALMER

FORECAST_ATTRIBUTE = "prediff_format_version"  # marks the files that prediff wrote
EVERYWHERE: Region = (slice(None), slice(None))


@dataclass(frozen=True)
class ReadOptions:
    """What files may leave unsaid.

    Attributes:
        units: The files' units, if they state none or the wrong ones.
        variable: The NetCDF variable or ODIM quantity, if there are several.
        zr: The a and b of Z = a R^b, for reflectivity.
        importer: The name of a pysteps importer to read every file with.
        step: The minutes between the frames of a `.npy` array.
        pixel_km: The pixel size of a `.npy` array.
    """

    units: str | None = None
    variable: str | None = None
    zr: tuple[float, float] = MARSHALL_PALMER
    importer: str | None = None
    step: float | None = None
    pixel_km: float = 1
    gain: float | None = None
    offset: float | None = None
    no_echo: float | None = None
    period: float | None = None
    level: int | None = None
    start: Any = None
    end: Any = None

    def __post_init__(self) -> None:
        if not all(0 < value < 1e6 for value in (*self.zr, self.step or 1, self.pixel_km)):
            raise InputError("zr, step and pixel_km must be above 0")


@dataclass(frozen=True, eq=False)
class Source:
    """A file or array of radar frames.

    `read(indices, region)` returns (time, y, x) in `units`, NaN where there is no coverage.
    `period_hours` is the time over which amounts fell, if the file says.
    """

    name: str
    times: np.ndarray
    grid: Grid
    units: str | None
    read: Callable[[Sequence[int], Region], np.ndarray]
    period_hours: float | None = None
    credit: dict[str, str] = field(default_factory=dict)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report whatever a damaged file makes the libraries raise as a fault in that file."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, RuntimeError, LookupError, ValueError) as error:
        raise InputError(f"{name}: damaged, incomplete or of another format ({error})") from error


def hdf_attribute(name: str, *groups: Any) -> Any:
    """An HDF5 attribute as a Python value, from the first of the groups that has it."""
    for group in groups:
        if group is not None and name in group.attrs:
            value = np.asarray(group.attrs[name]).item(0)
            return value.decode() if isinstance(value, bytes) else value
    raise KeyError(f"no attribute {name}")

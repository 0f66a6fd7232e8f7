"""What every reader reports about a file before any image is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.radar.grid import Grid

Region = tuple[slice, slice]
EVERYWHERE: Region = (slice(None), slice(None))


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
    except (OSError, RuntimeError, LookupError, ValueError) as error:
        raise InputError(f"{name}: damaged or incomplete radar file ({error})") from error


def hdf_attribute(name: str, *groups: Any) -> Any:
    """An HDF5 attribute as a Python value, from the first of the groups that has it."""
    for group in groups:
        if group is not None and name in group.attrs:
            value = np.asarray(group.attrs[name]).item(0)
            return value.decode() if isinstance(value, bytes) else value
    raise KeyError(f"no attribute {name}")

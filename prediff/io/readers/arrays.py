"""Bare NumPy arrays, whose units, step and pixel size come from options."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.names import require_time_in_name, time_in_name
from prediff.io.readers.source import ReadOptions, Source


def scan_npy(file: RadarFile, options: ReadOptions) -> list[Source]:
    """Frames (time, y, x) from the time in the name, or else from 1970; or one frame (y, x)."""

    def load() -> np.ndarray:
        return np.load(file.target(), mmap_mode=None if file.unpack else "r")

    def read(indices: Sequence[int], region: Region) -> np.ndarray:
        return load().reshape(-1, *shape[-2:])[list(indices), *region]

    shape = load().shape
    if len(shape) not in (2, 3):
        raise InputError(f"{file.name}: expected an array (time, y, x) or (y, x), not {shape}")
    if len(shape) == 2:
        times = np.array([require_time_in_name(file.name)])
    elif options.step:
        first = time_in_name(PurePath(file.name)) or np.datetime64(0, "s")
        times = first + np.arange(shape[0]) * np.timedelta64(round(60 * options.step), "s")
    else:
        raise InputError(
            f"{file.name}: an array has no times; give the minutes between frames with --step"
        )
    grid = local_grid(shape[-2:], options.pixel_km or 1)
    return [Source(file.name, times, grid, None, read, format="NumPy array")]


def local_grid(shape: tuple[int, ...], pixel_km: float) -> Grid:
    """Metres from the lower left corner, for images with no coordinates; row 0 is north."""
    metres = 1000 * pixel_km
    return Grid.from_corner(0, shape[0] * metres, (metres, metres), shape, "")

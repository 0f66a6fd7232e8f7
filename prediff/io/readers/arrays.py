"""Bare NumPy arrays, whose units, step and pixel size come from options."""

from pathlib import Path

import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.io.readers.names import require_time_in_name, time_in_name
from prediff.io.readers.source import ReadOptions, Source


def scan_npy(path: Path, options: ReadOptions) -> Source:
    """Frames (time, y, x) from the time in the name, or else from 1970; or one frame (y, x)."""
    shape = np.load(path, mmap_mode="r").shape
    if len(shape) not in (2, 3):
        raise InputError(f"{path}: expected an array (time, y, x) or (y, x), not {shape}")
    if len(shape) == 2:
        times = require_time_in_name(path)
    elif options.step:
        first = time_in_name(path) or np.datetime64(0, "s")
        times = first + np.arange(shape[0]) * np.timedelta64(round(60 * options.step), "s")
    else:
        raise InputError(
            f"{path}: an array has no times; give the minutes between frames with --step"
        )
    metres = 1000 * options.pixel_km
    grid = Grid.from_corner(0, shape[-2] * metres, (metres, metres), shape[-2:], "")

    def frames() -> np.ndarray:
        return np.load(path, mmap_mode="r").reshape(-1, *shape[-2:])

    return Source(
        str(path), times, grid, None, lambda indices, region: frames()[list(indices), *region]
    )

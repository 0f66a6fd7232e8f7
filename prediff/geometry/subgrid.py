"""Finds the pixels of one grid in another."""

import numpy as np
import xarray as xr


def on_pixels_of[Field: (xr.DataArray, xr.Dataset)](
    field: Field, grid: xr.DataArray
) -> Field | None:
    """`field` at the pixels of `grid`, in their order and still unread; None if it lacks some."""
    for axis in "yx":
        wanted = grid[axis].values
        # Coordinates stored as float32 are a little off.
        tolerance = abs(float(wanted[-1] - wanted[0])) / max(len(wanted) - 1, 1) / 10
        found = field.get_index(axis).get_indexer(wanted, "nearest", tolerance=tolerance)
        if (found < 0).any():
            return None
        if not np.array_equal(found, np.arange(field.sizes[axis])):
            field = field.isel({axis: found})
    return field

"""Which part of a grid a picture shows, and at how many cells."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import Grid

MARGIN_PIXELS = 8


def bounds(grid: Grid) -> tuple[float, float, float, float]:
    """The left, bottom, right and top of the grid's outer pixel edges, in its own coordinates."""
    (left, right), (bottom, top) = (_edges(axis.values) for axis in (grid.x, grid.y))
    return left, bottom, right, top


def shown_part(field: xr.DataArray, extent: Sequence[float] | None = None) -> dict[str, slice]:
    """The slices of `y` and `x` around an extent or, without one, around the radar's coverage.

    Args:
        field: Maps (..., y, x), of which the first shows the coverage.
        extent: West, south, east and north in degrees, or in the grid's own coordinates if it has
            no projection.
    """
    grid = Grid.of(field)
    if extent is None:
        covered = field.isel(dict.fromkeys(field.dims[:-2], 0)).notnull().values
        return {
            "y": _around(np.asarray(covered.any(1)), MARGIN_PIXELS),
            "x": _around(np.asarray(covered.any(0)), MARGIN_PIXELS),
        }
    text = ",".join(f"{edge:g}" for edge in extent)
    if len(extent) != 4 or not (extent[0] < extent[2] and extent[1] < extent[3]):
        raise InputError(f"the extent {text}: expected WEST,SOUTH,EAST,NORTH in that order")
    x, y = np.meshgrid(np.linspace(extent[0], extent[2], 33), np.linspace(extent[1], extent[3], 33))
    if grid.crs is not None:
        x, y = grid.from_lonlat(x, y)
    known = np.isfinite(x) & np.isfinite(y)
    inside = {
        name: (axis.values >= at[known].min(initial=np.inf))
        & (axis.values <= at[known].max(initial=-np.inf))
        for name, axis, at in (("y", grid.y, y), ("x", grid.x, x))
    }
    if min(each.sum() for each in inside.values()) < 2:
        raise InputError(f"the extent {text} holds under 2x2 pixels; {_reach(grid)}")
    return {name: _around(each, 0) for name, each in inside.items()}


def north_up(field: xr.DataArray, shape: tuple[int, int]) -> np.ndarray:
    """Maps (..., y, x) with north at the top, thinned to `shape`."""
    return thinned(field.transpose(..., "y", "x").values[..., *Grid.of(field).north_up], shape)


def thinned(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Images (..., y, x) over the same area at `shape`; each cell takes the pixel at its centre."""
    for axis, cells in zip((-2, -1), shape, strict=True):
        if cells != (pixels := values.shape[axis]):
            values = values.take((2 * np.arange(cells) + 1) * pixels // (2 * cells), axis)
    return values


def shrunk(shape: tuple[int, int], factor: float) -> tuple[int, int]:
    """The shape times a factor, but never larger than it is."""
    rows, columns = (max(int(side * min(factor, 1)), 1) for side in shape)
    return rows, columns


def _edges(centres: np.ndarray) -> tuple[float, float]:
    half = np.ptp(centres) / max(len(centres) - 1, 1) / 2 or 0.5
    return float(centres.min() - half), float(centres.max() + half)


def _around(chosen: np.ndarray, margin: int) -> slice:
    found = np.flatnonzero(chosen)
    return slice(max(found[0] - margin, 0), found[-1] + 1 + margin) if len(found) else slice(None)


def _reach(grid: Grid) -> str:
    if grid.crs is None:
        return grid.extent
    lon, lat = grid.to_lonlat(grid.x.values[[0, -1]], grid.y.values[[0, -1], None])
    return (
        f"the grid's corners lie from {lon.min():.1f} to {lon.max():.1f} degrees east, "
        f"and from {lat.min():.1f} to {lat.max():.1f} north"
    )

"""Cells of 5 degrees, on which the models work."""

import numpy as np

CELL_DEGREES = 5
LEAST_COVER = 0.1  # A cell with less of its area observed is unknown.


def cells_over(centres: np.ndarray) -> np.ndarray:
    """The centres of the cells that cover an ascending axis; its own, if it has such cells."""
    if np.allclose(np.diff(centres), CELL_DEGREES):
        return centres
    first, last = np.floor(centres[0] / CELL_DEGREES), np.ceil(centres[-1] / CELL_DEGREES)
    return CELL_DEGREES * (np.arange(first, last) + 0.5)


def regrid(
    fields: np.ndarray, lat: np.ndarray, lon: np.ndarray, to_lat: np.ndarray, to_lon: np.ndarray
) -> np.ndarray:
    """The means of (..., lat, lon) over other cells, by overlap in degrees; NaN is unknown."""
    rows, columns = _overlap(to_lat, lat), _overlap(to_lon, lon).T
    total, cover = (rows @ each @ columns for each in (np.nan_to_num(fields), np.isfinite(fields)))
    return total / np.where(cover >= LEAST_COVER, cover, np.nan)


def _overlap(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The share (target, source) of each target cell that each source cell covers."""
    to, of = _edges(target)[:, None], _edges(source)
    starts, ends = np.maximum(to[:-1], of[:-1]), np.minimum(to[1:], of[1:])
    return ((ends - starts).clip(0) / np.diff(to, axis=0)).astype(np.float32)


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2

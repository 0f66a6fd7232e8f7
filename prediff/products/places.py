"""Each member's rain, averaged over named places."""

import logging
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.geometry.places import read_places
from prediff.geometry.regions import Regions
from prediff.io.schema import INFLOW, RATES, step_minutes, whole_axes

logger = logging.getLogger(__name__)
Places = Mapping[str, Any] | str | PathLike[str]
BLOCK_PIXELS = 768  # Only the blocks of a large grid that hold a place are read.


class PlacePixels:
    """The pixels of some places on a grid, to read from images and to reduce by place.

    Attributes:
        places: Each place by its name.
        on_grid: The share of each place that lies on the grid.
    """

    def __init__(self, places: Places, grid: Grid) -> None:
        self.grid = grid
        self.places = places if isinstance(places, Mapping) else read_places(places)
        regions = Regions(grid)
        footprints = [regions.footprint(place) for place in self.places.values()]
        self.on_grid = np.array([each.on_grid for each in footprints])
        self._counts = np.array([len(each.pixels) for each in footprints])
        self._report_outside()
        self._starts = (self._counts.cumsum() - self._counts)[self._counts > 0]
        rows, columns = np.divmod(np.concatenate([f.pixels for f in footprints]), grid.shape[1])
        blocks = rows // BLOCK_PIXELS * grid.shape[1] + columns // BLOCK_PIXELS
        self._blocks = []
        for block in np.unique(blocks):
            chosen = np.flatnonzero(blocks == block)
            y, x = rows[chosen], columns[chosen]
            region = slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1)
            self._blocks.append((chosen, region, (y - y.min()) * (np.ptp(x) + 1) + x - x.min()))

    def read(self, images: Callable[[Region], np.ndarray]) -> np.ndarray:
        """All places' pixels in a row (..., pixel), from a function that gives (..., y, x)."""
        values = np.empty(0)
        for number, (chosen, region, flat) in enumerate(self._blocks):
            block = images(region)
            if not number:
                values = np.empty((*block.shape[:-2], self._counts.sum()), block.dtype)
            values[..., chosen] = block.reshape(*block.shape[:-2], -1).take(flat, -1)
        return values

    def reduce(self, values: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
        """From (..., pixel) to (..., place); NaN for a place off the grid."""
        result = np.full((*values.shape[:-1], len(self._counts)), np.nan)
        result[..., self._counts > 0] = how.reduceat(values, self._starts, -1, float)
        return result

    def mean(self, values: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Each place's mean over the pixels that are `among`; NaN if it has none."""
        with np.errstate(invalid="ignore"):
            return self.reduce(np.where(among, values, 0)) / self.reduce(among)

    def covered_share(self, covered: np.ndarray) -> np.ndarray:
        """The share of each whole place that these pixels make up."""
        return np.nan_to_num(self.reduce(covered) / self._counts) * self.on_grid

    def _report_outside(self) -> None:
        outside = [str(n) for n, count in zip(self.places, self._counts, strict=True) if not count]
        names = ", ".join(outside[:5]) + (f" and {len(outside) - 5} more" if outside[5:] else "")
        if len(outside) == len(self.places):
            raise InputError(f"no pixel lies in {names or 'any place'}; {self.grid.extent}")
        if outside:
            logger.warning("no pixel lies in %s, whose values are left blank", names)


def place_rain(forecast: xr.Dataset, pixels: PlacePixels) -> xr.Dataset:
    """A forecast by (realization, time, place), and each member's `wettest_mm` in each place."""
    forecast = whole_axes(forecast)
    rates, flags = forecast[RATES.name].variable, forecast[INFLOW.name].variable
    minutes = step_minutes(forecast)
    inflow = pixels.read(lambda region: flags[:, *region].values) > 0
    so_far = np.logical_or.accumulate(inflow)
    members = []
    for member in rates:
        rain = pixels.read(lambda region: member[:, *region].values)  # noqa: B023
        known = np.isfinite(rain)
        covered = known | inflow  # Some forecasters leave inflow missing.
        totals = np.where(known.any(0), minutes @ np.where(known, rain, 0) / 60, np.nan)
        members.append(
            {
                "rate_mm_h": pixels.mean(rain, known),
                "covered_share": pixels.covered_share(covered),
                "unobserved_share": pixels.mean(inflow, covered),
                "total_unobserved_share": pixels.mean(so_far, covered),
                "wettest_mm": pixels.reduce(totals, np.fmax),
            }
        )
    values = {name: np.stack([each[name] for each in members]) for name in members[0]}
    values["depth_mm"] = values["rate_mm_h"] * minutes[:, None] / 60
    values["total_mm"] = (values["rate_mm_h"] * minutes[:, None]).cumsum(1) / 60
    dims = {3: ("realization", "time", "place"), 2: ("realization", "place")}
    coords = {name: forecast[name].values for name in ("realization", "time")}
    return xr.Dataset(
        {name: (dims[each.ndim], each) for name, each in values.items()},
        coords | {"place": np.array([str(name) for name in pixels.places], object)},
    )

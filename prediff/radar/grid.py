"""The horizontal grid of a radar image: coordinates, projection and pixel size."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError

GRID_MAPPING = "crs"
KM_PER_DEGREE = 111.2


@dataclass(frozen=True, eq=False)
class Grid:
    """Pixel centres, and the attributes of the CF grid mapping if there is one."""

    y: xr.Variable
    x: xr.Variable
    mapping: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_corner(
        cls, left: float, top: float, size: tuple[float, float], shape: tuple[int, ...], proj: str
    ) -> "Grid":
        """A north-up projected grid from its outer corner and (y, x) pixel size in metres."""
        y = top - (np.arange(shape[0]) + 0.5) * size[0]
        x = left + (np.arange(shape[1]) + 0.5) * size[1]
        return cls(_projected("y", y), _projected("x", x), _cf_mapping(proj) if proj else {})

    @property
    def shape(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    @property
    def coords(self) -> dict[str, xr.Variable]:
        mapping = {GRID_MAPPING: xr.Variable((), np.int32(0), self.mapping)} if self.mapping else {}
        return {"y": self.y, "x": self.x, **mapping}

    @property
    def north_up(self) -> tuple[slice, slice]:
        """The index that puts north at the top and west at the left; it is its own inverse."""
        y, x = self.y.values, self.x.values
        return slice(None, None, -1 if y[0] < y[-1] else 1), slice(
            None, None, 1 if x[0] < x[-1] else -1
        )

    @property
    def pixel_km(self) -> float:
        """The side of a square with a pixel's area."""
        height, width = _spacing_km(self.y), _spacing_km(self.x)
        if self.y.attrs.get("units", "").startswith("degree"):
            width *= np.cos(np.radians(self.y.values.mean()))
        return float(np.sqrt(height * width))

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and all(
            np.allclose(ours, theirs, rtol=0, atol=0.1 * abs(ours[-1] - ours[0]) / len(ours))
            for ours, theirs in ((self.y.values, other.y.values), (self.x.values, other.x.values))
        )


def _projected(axis: str, values: np.ndarray) -> xr.Variable:
    attrs = {"standard_name": f"projection_{axis}_coordinate", "units": "m", "axis": axis.upper()}
    return xr.Variable(axis, values, attrs)


@cache
def _cf_mapping(proj: str) -> dict[str, Any]:
    import pyproj

    mapping = pyproj.CRS.from_proj4(proj).to_cf()
    if mapping.get("grid_mapping_name") == "polar_stereographic":  # CF needs it; pyproj omits it.
        pole = np.copysign(90.0, mapping.get("standard_parallel", 1))
        mapping.setdefault("latitude_of_projection_origin", pole)
    return {name: value for name, value in mapping.items() if value != "unknown"}


def _spacing_km(axis: xr.Variable) -> float:
    steps = np.diff(axis.values.astype(np.float64))
    if not steps.size or not steps[0] or not np.allclose(steps, steps.mean(), rtol=0.1, atol=0):
        raise InputError(
            f"the {axis.dims[0]} coordinate is not evenly spaced over 2 or more pixels"
        )
    spacing, units = abs(float(steps.mean())), axis.attrs.get("units", "").lower()
    if units.startswith("degree"):
        return spacing * KM_PER_DEGREE
    # Without units the size decides: no radar has pixels of 50 km, nor of under 50 m.
    in_metres = units.startswith("m") or (not units.startswith("k") and spacing >= 50)
    return spacing / 1000 if in_metres else spacing

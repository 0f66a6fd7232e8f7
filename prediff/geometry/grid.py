"""The horizontal grid of a radar image: coordinates, projection and pixel size."""

import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from prediff.errors import InputError
from prediff.geometry.projections import crs_of_mapping, lonlat_transformer, wrap_longitude

if TYPE_CHECKING:
    import pyproj

GRID_MAPPING = "crs"
KM_PER_DEGREE = 111.2
Region = tuple[slice, slice]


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
        """From the outer corner of the first pixel and the (y, x) pixel size, y falling.

        They are in metres, or in degrees if `proj`, a PROJ string or WKT, is geographic.
        """
        y = top - (np.arange(shape[0]) + 0.5) * size[0]
        x = left + (np.arange(shape[1]) + 0.5) * size[1]
        mapping = _cf_mapping(proj) if proj else {}
        in_degrees = mapping.get("grid_mapping_name") == "latitude_longitude"
        y_units, x_units = ("degrees_north", "degrees_east") if in_degrees else ("m", "m")
        return cls(
            xr.Variable("y", y, {"units": y_units}),
            xr.Variable("x", x, {"units": x_units}),
            mapping,
        )

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> "Grid":
        """The grid of an array or forecast that prediff made."""
        mapping = data[GRID_MAPPING].attrs if GRID_MAPPING in data.coords else {}
        return cls(data["y"].variable, data["x"].variable, mapping)

    @property
    def shape(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    @property
    def coords(self) -> dict[str, xr.Variable]:
        described = {"long_name": "map projection"} | self.mapping
        mapping = {GRID_MAPPING: xr.Variable((), np.int32(0), described)} if self.mapping else {}
        return {"y": _described(self.y, "y"), "x": _described(self.x, "x"), **mapping}

    @property
    def in_degrees(self) -> bool:
        return self.y.attrs.get("units", "").startswith("degree")

    @cached_property
    def crs(self) -> "pyproj.CRS | None":
        """The coordinate system in the units of `x` and `y`, or None if the grid has none."""
        if not self.mapping and not self.in_degrees:
            return None
        return crs_of_mapping(self.mapping, None if self.in_degrees else _metres_in_unit(self.x))

    def to_lonlat(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Longitude (-180 to 180) and latitude in WGS 84 of points in the grid's coordinates.

        The arguments are broadcast, so `grid.to_lonlat(x, y[:, None])` gives every pixel.
        """
        lon, lat = self._transform(x, y, "FORWARD")
        return wrap_longitude(lon, 0), lat

    def from_lonlat(self, lon: ArrayLike, lat: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The grid's x and y at longitudes and latitudes; not finite where it has none."""
        x, y = self._transform(lon, lat, "INVERSE")
        return (wrap_longitude(x, float(self.x.values.mean())) if self.in_degrees else x), y

    def _transform(self, x: ArrayLike, y: ArrayLike, way: str) -> tuple[np.ndarray, np.ndarray]:
        if self.crs is None:
            raise InputError("the grid has no projection, so it has no longitude and latitude")
        points = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        first, second = lonlat_transformer(self.crs).transform(*points, direction=way)
        return np.asarray(first), np.asarray(second)

    @property
    def extent(self) -> str:
        x, y = (f"{axis.values.min():.7g} to {axis.values.max():.7g}" for axis in (self.x, self.y))
        return f"the grid's x runs from {x}, and its y from {y}"

    @property
    def north_up(self) -> Region:
        """The index that puts north at the top and west at the left; it is its own inverse."""
        y, x = self.y.values, self.x.values
        return slice(None, None, -1 if y[0] < y[-1] else 1), slice(
            None, None, 1 if x[0] < x[-1] else -1
        )

    @property
    def spacing_km(self) -> tuple[float, float]:
        """A pixel's height and width on the ground."""
        shrink = np.cos(np.radians(self.y.values.mean())) if self.in_degrees else 1
        return _spacing_km(self.y), float(_spacing_km(self.x) * shrink)

    @property
    def pixel_km(self) -> float:
        """The side of a square with a pixel's area."""
        return float(np.sqrt(np.prod(self.spacing_km)))

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and all(
            np.allclose(ours, theirs, rtol=0, atol=0.1 * abs(ours[-1] - ours[0]) / len(ours))
            for ours, theirs in ((self.y.values, other.y.values), (self.x.values, other.x.values))
        )


def _described(coordinate: xr.Variable, axis: str) -> xr.Variable:
    """With the attributes that CF asks for, unless it has its own."""
    geographic = {"degrees_north": "latitude", "degrees_east": "longitude"}
    name = geographic.get(coordinate.attrs.get("units", ""), f"projection_{axis}_coordinate")
    return xr.Variable(
        axis, coordinate.values, {"standard_name": name, "axis": axis.upper()} | coordinate.attrs
    )


@cache
def _cf_mapping(proj: str) -> dict[str, Any]:
    import pyproj

    with warnings.catch_warnings(action="ignore"):  # What CF's names cannot say, crs_wkt keeps.
        mapping = pyproj.CRS(proj).to_cf()
    if mapping.get("grid_mapping_name") == "polar_stereographic":  # CF needs it; pyproj omits it.
        pole = np.copysign(90.0, mapping.get("standard_parallel", 1))
        mapping.setdefault("latitude_of_projection_origin", pole)
    return {name: value for name, value in mapping.items() if value != "unknown"}


def _spacing_km(axis: xr.Variable) -> float:
    spacing = abs(float(axis.values[-1]) - float(axis.values[0])) / max(axis.size - 1, 1)
    units = axis.attrs.get("units", "").lower()
    if units.startswith("degree"):
        return spacing * KM_PER_DEGREE
    # Without units the size decides: no radar has pixels of 50 km, nor of under 50 m.
    in_metres = units.startswith("m") or (not units.startswith("k") and spacing >= 50)
    return spacing / 1000 if in_metres else spacing


def _metres_in_unit(axis: xr.Variable) -> float:
    return 1000.0 if _spacing_km(axis) > 0.5 * abs(float(axis[1] - axis[0])) else 1.0

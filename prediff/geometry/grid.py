"""The horizontal grid of a radar image: coordinates, projection and pixel size."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from prediff.errors import InputError
from prediff.geometry import projections

if TYPE_CHECKING:
    import pyproj

GRID_MAPPING = "crs"
KM_PER_DEGREE = 111.2
TRUE_SCALE_TOLERANCE = 0.01  # Within this, a map's distances count as those on the ground.
Region = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Grid:
    """Evenly spaced pixel centres, and the attributes of the CF grid mapping if there is one.

    Example:
        grid = Grid.of(radar)
        x, y = grid.from_lonlat(4.9, 52.4)
    """

    y: xr.Variable
    x: xr.Variable
    mapping: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    @lru_cache(64)  # Thousands of files share a grid.
    def from_corner(
        left: float, top: float, size: tuple[float, float], shape: tuple[int, ...], proj: str
    ) -> Grid:
        """From the outer corner of the first pixel and the (y, x) pixel size, y falling.

        They are in the unit of `proj`, a PROJ string or WKT, or in metres if it is empty. The
        grid's own coordinates are in metres or degrees.
        """
        y = top - (np.arange(shape[0]) + 0.5) * size[0]
        x = left + (np.arange(shape[1]) + 0.5) * size[1]
        crs, units = projections.parse_crs(proj) if proj else None, ("m", "m")
        if crs and crs.is_geographic:
            units = ("degrees",) * 2 if crs.is_derived else ("degrees_north", "degrees_east")
        elif crs:
            y, x = (axis * projections.metres_in_unit(crs) for axis in (y, x))
            crs = projections.in_unit(crs, 1)
        return Grid(
            xr.Variable("y", y, {"units": units[0]}),
            xr.Variable("x", x, {"units": units[1]}),
            projections.mapping_of_crs(crs) if crs else {},
        )

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> Grid:
        """The grid of an array or forecast that prediff made."""
        mapping = data[GRID_MAPPING].attrs if GRID_MAPPING in data.coords else {}
        return cls(data["y"].variable, data["x"].variable, mapping)

    def __post_init__(self) -> None:
        rotated = self.y.attrs.get("standard_name") == "grid_latitude"
        if self.in_degrees and not self.mapping and not rotated:
            object.__setattr__(self, "mapping", projections.WGS84_MAPPING)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns."""
        return self.y.size, self.x.size

    @property
    def coords(self) -> dict[str, xr.Variable]:
        """The CF coordinates `y`, `x` and, if there is a projection, `crs`."""
        coords = {"y": self._described(self.y, "y"), "x": self._described(self.x, "x")}
        attrs = {"long_name": "map projection"} | self.mapping
        rotated = self.mapping.get("grid_mapping_name") == "rotated_latitude_longitude"
        if (rotated or not (self.in_degrees or self.metres_in_unit == 1)) and self.crs:
            # GDAL takes CF's false easting for metres, and trusts the unit of any WKT.
            attrs = {k: v for k, v in attrs.items() if k != "spatial_ref"}
            attrs["crs_wkt"] = self.crs.to_wkt()
        return coords | (
            {GRID_MAPPING: xr.Variable((), np.int32(0), attrs)} if self.mapping else {}
        )

    @property
    def in_degrees(self) -> bool:
        """Whether x and y are angles, not lengths."""
        return str(self.y.attrs.get("units", "")).lower().startswith("deg")

    @property
    def metres_in_unit(self) -> float:
        """The length of the unit of x and y, unless they are in degrees."""
        units = str(self.x.attrs.get("units", "")).lower()
        if units.endswith(("ft", "foot", "feet")):
            return 1200 / 3937 if units.startswith("us") else 0.3048
        # Without units the size decides: no radar has pixels of 50 km, nor of under 50 m.
        in_metres = units.startswith("m") or (not units.startswith("k") and _spacing(self.x) >= 50)
        return 1.0 if in_metres else 1000.0

    @cached_property
    def crs(self) -> pyproj.CRS | None:
        """The coordinate system in the units of `x` and `y`, or None if the grid has none."""
        metres = None if self.in_degrees else self.metres_in_unit
        return projections.crs_of_mapping(self.mapping, metres) if self.mapping else None

    def to_lonlat(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Longitude (-180 to 180) and latitude in WGS 84 of points in the grid's coordinates.

        The arguments are broadcast, so `grid.to_lonlat(x, y[:, None])` gives every pixel.
        """
        lon, lat = self._transform(x, y, "FORWARD")
        return projections.wrap_longitude(lon, 0), lat

    def from_lonlat(self, lon: ArrayLike, lat: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The grid's x and y at longitudes and latitudes; not finite where it has none."""
        x, y = self._transform(lon, lat, "INVERSE")
        return (projections.wrap_longitude(x, self.centre[0]) if self.in_degrees else x), y

    @property
    def centre(self) -> tuple[float, float]:
        """The x and y of the middle of the grid."""
        return float(self.x.values.mean()), float(self.y.values.mean())

    @property
    def extent(self) -> str:
        """The range of the coordinates in words, for messages."""
        x, y = (f"{axis.values.min():.7g} to {axis.values.max():.7g}" for axis in (self.x, self.y))
        return f"the grid's x runs from {x}, and its y from {y}"

    @property
    def north_up(self) -> Region:
        """The index that puts north at the top and west at the left; it is its own inverse."""
        y, x = self.y.values, self.x.values
        rows, columns = -1 if y[0] < y[-1] else 1, 1 if x[0] < x[-1] else -1
        return slice(None, None, rows), slice(None, None, columns)

    @cached_property
    def spacing_km(self) -> tuple[float, float]:
        """A pixel's height and width on the ground, in the middle of the grid."""
        if self.in_degrees:
            shrink = float(np.cos(np.radians(self.centre[1])))
            return _spacing(self.y) * KM_PER_DEGREE, _spacing(self.x) * KM_PER_DEGREE * shrink
        scales = projections.ground_scale(self.crs, *self.centre) if self.crs else (1, 1)
        y, x = (scale if abs(scale - 1) > TRUE_SCALE_TOLERANCE else 1 for scale in scales)
        per_km = 1000 / self.metres_in_unit
        return _spacing(self.y) / per_km * y, _spacing(self.x) / per_km * x

    @property
    def pixel_km(self) -> float:
        """The side of a square with a pixel's area."""
        return float(np.sqrt(np.prod(self.spacing_km)))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same pixels at the same places."""
        if self is other:
            return True
        if self.shape != other.shape or not all(
            np.abs(ours.values - theirs.values).max() <= 0.1 * _spacing(ours)
            for ours, theirs in ((self.y, other.y), (self.x, other.x))
        ):
            return False
        if not (self.mapping and other.mapping) or str(self.mapping) == str(other.mapping):
            return True
        if self.crs is None or other.crs is None:
            return True
        # Single radars share their coordinates, and differ only in the projection's origin.
        x, y = self.from_lonlat(*other.to_lonlat(*other.centre))
        return bool(np.hypot(x - self.centre[0], y - self.centre[1]) < _spacing(self.x))

    def _transform(self, x: ArrayLike, y: ArrayLike, way: str) -> tuple[np.ndarray, np.ndarray]:
        if self.crs is None:
            raise InputError("the grid has no projection, so it has no longitude and latitude")
        points = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        first, second = projections.lonlat_transformer(self.crs).transform(
            points[0], points[1], direction=way
        )
        return np.asarray(first), np.asarray(second)

    def _described(self, coordinate: xr.Variable, axis: str) -> xr.Variable:
        """With the attributes that CF asks for, unless it has its own."""
        name = f"projection_{axis}_coordinate"
        if self.in_degrees:
            rotated = self.mapping.get("grid_mapping_name") != "latitude_longitude"
            name = "grid_" * rotated + {"y": "latitude", "x": "longitude"}[axis]
        attrs = {"standard_name": name, "axis": axis.upper()} | coordinate.attrs
        return xr.Variable(axis, coordinate.values, attrs)


def _spacing(axis: xr.Variable) -> float:
    return abs(float(axis.values[-1]) - float(axis.values[0])) / max(axis.size - 1, 1)

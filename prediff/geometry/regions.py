"""Regions as users give them (a point, a box, a shape or a mask), laid on the radar grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
import xarray as xr
from shapely.affinity import translate
from shapely.errors import ShapelyError

from prediff.errors import InputError
from prediff.geometry.grid import KM_PER_DEGREE, Grid
from prediff.geometry.places import LONLAT, OWN_COORDINATES, Place, place_of_geojson, read_places
from prediff.geometry.projections import lonlat_transformer

EDGE_DEGREES = 0.05  # An edge this short bends by about a metre when it is projected.
FAR_DEGREES = 25  # What lies further from the grid is cut off, since projections fail far away.


@dataclass(frozen=True)
class Footprint:
    """A region's pixels as flat indices, and the share of the region that is on the grid."""

    pixels: np.ndarray
    on_grid: float


def region_mask(region: Any, grid: Grid) -> np.ndarray:
    """Which pixel centres (y, x), in the grid's own order, lie in a region.

    A point, and an area too small to hold a centre, take the pixel that they are in.

    Args:
        region: A point (x, y), a box (xmin, ymin, xmax, ymax) or a shapely geometry, in the grid's
            coordinates; a file that `read_places` takes, one of its places, or a GeoJSON dict; or a
            mask: an array of the grid's shape, a `.npy` file of one, or a DataArray.
        grid: The radar grid.

    Example:
        `rain.values[..., region_mask("basin.geojson", Grid.of(rain))].mean(-1)`
    """
    mask = np.zeros(grid.shape, bool)
    mask.flat[Regions(grid).footprint(region).pixels] = True
    return mask


def outline(region: Any, grid: Grid) -> shapely.Geometry:
    """A region, as for `region_mask`, as a shapely geometry in the grid's coordinates.

    A file gives a collection of all its features, and a mask the outline of its pixels.
    """
    return Regions(grid).outline(region)


class Regions:
    """Lays any number of regions on one grid."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._axes = [np.asarray(axis.values, float) for axis in (grid.x, grid.y)]
        self._steps = np.array([(a[-1] - a[0]) / max(len(a) - 1, 1) or 1 for a in self._axes])
        low, high = np.array([(axis.min(), axis.max()) for axis in self._axes]).T
        self._bounds = (*(low - abs(self._steps) / 2), *(high + abs(self._steps) / 2))
        self._area = shapely.box(*self._bounds)
        self._width_km = float(np.hypot(*np.multiply(grid.shape, grid.spacing_km)))
        self._window: tuple[float, float, float, float] | None = None

    def footprint(self, region: Any) -> Footprint:
        """The pixels of a region, as for `region_mask`."""
        shape = self._resolve(region)
        if isinstance(shape, np.ndarray):
            return Footprint(np.flatnonzero(shape), 1.0)
        pixels = np.unique(self._pixels(shape))
        if not len(pixels) or self._area.covers(shape):
            return Footprint(pixels, float(len(pixels) > 0))
        whole = shapely.union_all(shape)
        inside = shapely.intersection(whole, self._area)
        measures = shapely.area, shapely.length, shapely.get_num_coordinates
        return Footprint(
            pixels, next(size(inside) / size(whole) for size in measures if size(whole))
        )

    def outline(self, region: Any) -> shapely.Geometry:
        """A region in the grid's coordinates."""
        shape = self._resolve(region)
        if not isinstance(shape, np.ndarray):
            return shape
        rows, edges = np.nonzero(np.diff(shape, prepend=False, append=False))
        columns, rows = edges.reshape(-1, 2).T - 0.5, rows[::2]
        runs = shapely.union_all(shapely.box(columns[0], rows - 0.5, columns[1], rows + 0.5))
        return shapely.transform(runs, lambda at: at * self._steps + [a[0] for a in self._axes])

    def lonlat_outline(self, region: Any) -> shapely.Geometry:
        """A region in longitude and latitude, or in the grid's coordinates if it has no others."""
        if self.grid.crs is None:
            return self.outline(region)
        if isinstance(region, Place) and region.crs in (None, LONLAT):
            return region.geometry
        return shapely.transform(
            self.outline(region), lambda at: np.column_stack(self.grid.to_lonlat(*at.T))
        )

    def _resolve(self, region: Any) -> Any:
        """A geometry in the grid's coordinates, or a mask."""
        name = region if isinstance(region, str | PathLike) else "the region"
        try:
            if isinstance(region, str | PathLike):
                region = np.load(region) if Path(region).suffix == ".npy" else _whole_file(region)
            if isinstance(region, shapely.Geometry):
                region = Place(region, OWN_COORDINATES)
            region = getattr(region, "__geo_interface__", region)
            if isinstance(region, Mapping):
                region = place_of_geojson(region)
            if isinstance(region, Place):
                name = region.source
                return _valid(self._project(region))
            if isinstance(region, xr.DataArray):
                region = region.sel(y=self.grid.y.values, x=self.grid.x.values).transpose("y", "x")
            values = np.asarray(region, float)
        except InputError:
            raise
        except (
            *(OSError, EOFError, ValueError, LookupError, TypeError, AttributeError),
            *(ShapelyError, pyproj.exceptions.ProjError),
        ) as error:
            raise InputError(f"{name}: not a usable box, shape or mask ({error})") from error
        if values.shape == self.grid.shape:
            return values > 0
        if values.shape == (2,) and np.isfinite(values).all():
            return shapely.Point(values)
        if values.shape != (4,) or not (values[:2] < values[2:]).all():
            raise InputError(
                f"{name}: expected X,Y or XMIN,YMIN,XMAX,YMAX in that order, "
                f"or a mask shaped {self.grid.shape}"
            )
        return shapely.box(*values.clip(-1e12, 1e12))

    def _project(self, place: Place) -> shapely.Geometry:
        shape = shapely.force_2d(place.geometry)
        if place.crs == OWN_COORDINATES or shape.is_empty:
            return shape
        crs = _crs(place.crs or LONLAT)
        west, south, east, north = place.bounds or shape.bounds
        like_degrees = west >= -360 and east <= 360 and south >= -90 and north <= 90
        if self.grid.crs is None:
            # Such a grid takes its own coordinates. Degrees give themselves away by their small
            # range: no place on the grid spans more, at the 40 km of a degree in the far north.
            span = max(east - west, north - south)
            small = span <= max(self._width_km / 40, 2 * abs(self._steps).max())
            if crs.is_geographic and like_degrees and (small or place.crs):
                raise InputError(
                    f"{place.source}: seems to be in longitude and latitude, but the grid has no "
                    f"projection; give places in its own coordinates ({self.grid.extent})"
                )
            return shape
        if crs.is_geographic and not like_degrees:
            raise InputError(
                f"{place.source}: its coordinates are not longitude and latitude, in that order, "
                "and it names no other coordinate system"
            )
        window = self._lonlat_window()
        if place.crs not in (None, LONLAT):
            metres = 1000 * KM_PER_DEGREE / crs.axis_info[0].unit_conversion_factor
            shape = shapely.segmentize(shape, EDGE_DEGREES * (1 if crs.is_geographic else metres))
            shape = shapely.transform(shape, lonlat_transformer(crs).transform, interleaved=False)
            if not np.isfinite(shape.bounds).all():
                raise InputError(f"{place.source}: its coordinates do not fit {crs.name}")
        shape = shapely.segmentize(_near(shape, window), EDGE_DEGREES)
        shape = shapely.transform(shape, self.grid.from_lonlat, interleaved=False)
        return shape if np.isfinite(shapely.get_coordinates(shape)).all() else shapely.Point()

    def _lonlat_window(self) -> tuple[float, float, float, float]:
        if self._window is None:
            lon, lat = map(float, self.grid.to_lonlat(*self._area.centroid.coords[0]))
            reach = self._width_km / KM_PER_DEGREE / 2 + FAR_DEGREES
            across = min(reach / max(np.cos(np.radians(lat)), 0.01), 180 - 1e-9)
            self._window = lon - across, max(lat - reach, -90), lon + across, min(lat + reach, 90)
        return self._window

    def _pixels(self, shape: Any) -> np.ndarray:
        if shape.is_empty:
            return np.zeros(0, int)
        if shape.geom_type == "GeometryCollection":
            return np.concatenate([self._pixels(part) for part in shape.geoms])
        if shape.area:
            left, bottom, right, top = shape.bounds
            x, y = self._axes
            columns = np.flatnonzero((x >= left) & (x <= right))
            rows = np.flatnonzero((y >= bottom) & (y <= top))[:, None]
            shapely.prepare(shape)
            inside = shapely.intersects_xy(shape, x[columns], y[rows])
            if inside.any():
                return (rows * len(x) + columns)[inside]
            part = shapely.intersection(shape, self._area)
            shape = part.point_on_surface() if part.area else shapely.Point()
        elif shape.length:
            part = shapely.intersection(shape, self._area)
            shape = shapely.segmentize(part, abs(self._steps).min() / 4)
        points = shapely.get_coordinates(shape)
        points = points[shapely.intersects_xy(self._area, points)]
        columns, rows = (
            np.abs(axis - values[:, None]).argmin(1)
            for axis, values in zip(self._axes, points.T, strict=True)
        )
        return rows * self.grid.shape[1] + columns


@cache
def _crs(name: str) -> pyproj.CRS:
    return pyproj.CRS(name)


def _whole_file(path: str | PathLike[str]) -> Place:
    places = list(read_places(path).values())
    together = shapely.GeometryCollection([place.geometry for place in places])
    return Place(together, places[0].crs, str(path))


def _valid(shape: Any) -> shapely.Geometry:
    """Outlines that cross themselves are common in real files."""
    if shape.geom_type == "GeometryCollection":
        return shapely.GeometryCollection([_valid(part) for part in shape.geoms])
    return shape if shape.is_valid else shapely.make_valid(shape, method="structure")


def _near(shape: Any, window: tuple[float, float, float, float]) -> shapely.Geometry:
    """The part of a shape in a window of longitude and latitude, which may cross the date line."""
    if shape.geom_type == "GeometryCollection":
        return shapely.GeometryCollection([_near(part, window) for part in shape.geoms])
    area = shapely.box(*window)
    if area.covers(shapely.envelope(shape)):
        return shape
    copies = [translate(_valid(shape), turn) for turn in (-360, 0, 360)]
    return shapely.union_all(shapely.intersection(copies, area))

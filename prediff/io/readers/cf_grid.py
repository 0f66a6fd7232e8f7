"""The grid of a CF variable: from its axes, its grid mapping, or 2-D latitude and longitude."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry import projections
from prediff.geometry.fitting import TOLERANCE_PIXELS, fit_projection
from prediff.geometry.grid import GRID_MAPPING, Grid
from prediff.io.readers.arrays import local_grid

Plane = tuple[str, str]  # the dimensions of y and x
_AXIS_NAMES = {
    "y": {"y", "lat", "latitude", "rlat", "northing", "projection_y_coordinate", "grid_latitude"},
    "x": {"x", "lon", "longitude", "rlon", "easting", "projection_x_coordinate", "grid_longitude"},
}
_DEGREES = {"y": "degrees_north", "x": "degrees_east"}
_LONG_NAMES = {"y": "latitude", "x": "longitude"}
_GEOGRAPHIC_NAMES = {"y": {"lat", "latitude", "lats"}, "x": {"lon", "longitude", "lons", "long"}}
_PROJ_ATTRIBUTES = ("proj4", "proj4_params", "proj4_string", "proj4text", "projection")
_STORAGE_ATTRIBUTES = ("bounds", "_FillValue", "actual_range", "_ChunkSizes")
SAMPLES = 9  # Pixels a side at which 2-D latitude and longitude are read.


def image_plane(dataset: xr.Dataset, field: xr.Variable) -> Plane | None:
    """The dimensions of a variable's images, or None if it holds none."""
    y, x = (_dimension(dataset, field, axis) for axis in "yx")
    if y and x:
        return y, x
    if lat := _geographic(dataset, field, "y", ndim=2):
        return str(lat[0].dims[0]), str(lat[0].dims[1])
    return None


def is_geographic(name: object, variable: xr.Variable, axis: str) -> bool:
    """Whether a variable is latitude (axis y) or longitude (axis x)."""
    labels = {str(name).lower(), variable.attrs.get("standard_name")}
    units = str(variable.attrs.get("units"))
    return bool(labels & _GEOGRAPHIC_NAMES[axis]) or units == _DEGREES[axis]


def scan_grid(
    dataset: xr.Dataset, field: xr.Variable, name: str, pixel_km: float | None
) -> tuple[Grid, Plane]:
    """The grid, and the dimensions that its y and x run along."""
    plane = image_plane(dataset, field)
    assert plane
    mapping = _mapping(dataset, field, plane)
    axes = [_axis(dataset, field, *pair, name) for pair in zip("yx", plane, strict=True)]
    stated = None if axes[0] is None or axes[1] is None else Grid(axes[0], axes[1], mapping)
    if stated and stated.mapping:
        return stated, plane
    if lonlat := _sample_lonlat(dataset, field, plane):
        lon, lat = lonlat
        if np.abs(np.diff(lat, axis=1)).mean() > np.abs(np.diff(lat, axis=0)).mean():
            # The dimension called x runs north.
            plane, lon, lat = (plane[1], plane[0]), lon.T, lat.T
            stated = stated and Grid(_renamed(stated.x, "y"), _renamed(stated.y, "x"))
        shape = field.sizes[plane[0]], field.sizes[plane[1]]
        if placed := _grid_of_lonlat(lon, lat, shape, stated):
            return placed, plane
    if stated:
        return stated, plane
    if pixel_km:
        return local_grid((field.sizes[plane[0]], field.sizes[plane[1]]), pixel_km), plane
    fault = "latitude and longitude fit no common projection" if lonlat else "no coordinate values"
    raise InputError(
        f"{name}: dimensions {' and '.join(plane)}: {fault}; give the pixel size with --pixel-km"
    )


def _dimension(dataset: xr.Dataset, field: xr.Variable, axis: str) -> str | None:
    for dimension in field.dims:
        attrs = dataset.variables[dimension].attrs if dimension in dataset.variables else {}
        labels = (dimension, attrs.get("axis"), attrs.get("standard_name"))
        if _AXIS_NAMES[axis] & {str(label).lower() for label in labels}:
            return str(dimension)
    along = _geographic(dataset, field, axis, ndim=1)
    return str(along[0].dims[0]) if along else None


def _geographic(dataset: xr.Dataset, field: xr.Variable, axis: str, ndim: int) -> list[xr.Variable]:
    return [
        variable
        for name, variable in dataset.variables.items()
        if variable.ndim == ndim
        and variable.size > 1
        and set(variable.dims) <= set(field.dims)
        and is_geographic(name, variable, axis)
    ]


def _axis(
    dataset: xr.Dataset, field: xr.Variable, axis: str, dimension: str, name: str
) -> xr.Variable | None:
    if dimension in dataset.variables:
        found = dataset.variables[dimension]
        in_degrees = is_geographic(dimension, found, axis)
    elif along := [v for v in _geographic(dataset, field, axis, 1) if v.dims == (dimension,)]:
        found, in_degrees = along[0], True
    else:
        return None
    values = found.values
    attrs = {key: value for key, value in found.attrs.items() if key not in _STORAGE_ATTRIBUTES}
    if dimension.lower() in ("rlat", "rlon"):
        attrs = {"units": "degrees", "standard_name": f"grid_{_LONG_NAMES[axis]}"} | attrs
    elif in_degrees and str(attrs.get("units", "deg")).lower().startswith("deg"):
        attrs["units"] = _DEGREES[axis]
        values = projections.continuous_longitudes(values) if axis == "x" else values
    steps = np.diff(values.astype(np.float64))
    if not steps.size or not steps[0] or not np.abs(steps / steps.mean() - 1).max() <= 0.1:
        raise InputError(f"{name}: {dimension} is not evenly spaced over 2 or more pixels")
    return xr.Variable(axis, values, attrs)


def _renamed(coordinate: xr.Variable, axis: str) -> xr.Variable:
    units = {"units": coordinate.attrs["units"]} if "units" in coordinate.attrs else {}
    return xr.Variable(axis, coordinate.values, units)


def _mapping(dataset: xr.Dataset, field: xr.Variable, plane: Plane) -> dict[str, Any]:
    named = str(field.attrs.get("grid_mapping") or field.encoding.get("grid_mapping", ""))
    # The extended form pairs mappings with coordinates: "utm: x y wgs84: lat lon".
    pairs = re.findall(r"(\S+):([^:]*?)(?=\S+:|$)", named)
    named = next((key for key, axes in pairs if plane[0] in axes.split()), named)
    unnamed = [k for k, v in dataset.variables.items() if "grid_mapping_name" in v.attrs]
    key = next((k for k in (named, GRID_MAPPING, *unnamed[:1]) if k in dataset.variables), None)
    mapping = dict(dataset.variables[key].attrs) if key else {}
    if mapping.keys() & {"grid_mapping_name", "crs_wkt", "spatial_ref"}:
        return {k: v for k, v in mapping.items() if k not in ("GeoTransform", *_STORAGE_ATTRIBUTES)}
    for attrs in (mapping, dataset.attrs):
        for text in (str(attrs.get(key)) for key in _PROJ_ATTRIBUTES):
            with suppress(RuntimeError):  # pyproj's CRSError
                if "+proj=" in text:
                    return projections.mapping_of_crs(projections.parse_crs(text))
    return {}


def _sampled(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, SAMPLES).round().astype(int))


def _sample_lonlat(
    dataset: xr.Dataset, field: xr.Variable, plane: Plane
) -> tuple[np.ndarray, np.ndarray] | None:
    found = [_geographic(dataset, field, axis, ndim=2) for axis in "xy"]
    if not all(each and set(each[0].dims) == set(plane) for each in found):
        return None
    sample = np.ix_(*(_sampled(field.sizes[dimension]) for dimension in plane))
    lon, lat = (each[0].transpose(*plane).values[sample].astype(np.float64) for each in found)
    usable = np.isfinite([lon, lat]).all() and np.ptp(lon) and np.ptp(lat) and min(lat.shape) > 1
    return (lon, lat) if usable else None


def _grid_of_lonlat(
    lon: np.ndarray, lat: np.ndarray, shape: tuple[int, int], stated: Grid | None
) -> Grid | None:
    """A grid with a projection. The file's own coordinates stay, unless they only count pixels."""
    rows, columns = (_sampled(size) for size in shape)
    if stated and "units" not in stated.x.attrs and np.ptp(stated.x.values) == shape[1] - 1:
        stated = None
    lon = projections.wrap_longitude(lon, lon[0, 0])
    x, y = np.polyfit(columns, lon.mean(0), 1), np.polyfit(rows, lat.mean(1), 1)
    misses = (np.polyval(x, columns) - lon) / x[0], (np.polyval(y, rows)[:, None] - lat) / y[0]
    if not stated and np.abs(misses).max() < 0.1:
        proj = "EPSG:4326"
    elif fit := fit_projection(lon, lat, columns, rows):
        proj, x, y = fit.proj, fit.x, fit.y
    else:
        return None
    left, top = float(x[1] - x[0] / 2), float(y[1] - y[0] / 2)
    fitted = Grid.from_corner(left, top, (float(-y[0]), float(x[0])), shape, proj)
    return _with_own_coordinates(stated, fitted, proj, lon, lat) if stated else fitted


def _with_own_coordinates(
    stated: Grid, fitted: Grid, proj: str, lon: np.ndarray, lat: np.ndarray
) -> Grid:
    """The stated grid in the fitted projection, scaled and shifted; bare if that does not fit."""
    if stated.in_degrees:
        return stated
    metres, (rows, columns) = stated.metres_in_unit, (_sampled(size) for size in stated.shape)
    best, least = stated, TOLERANCE_PIXELS * stated.pixel_km * 1000 / metres
    # Not every projection takes a scale factor.
    for scale in (1, np.ptp(stated.x.values) * metres / np.ptp(fitted.x.values)):
        x_0, y_0 = (stated.centre[axis] * metres - fitted.centre[axis] * scale for axis in (0, 1))
        crs = projections.parse_crs(f"{proj} +k_0={scale:.9f} +x_0={x_0:.1f} +y_0={y_0:.1f}")
        crs = projections.in_unit(crs, metres)
        x, y = projections.projector(crs)(lon, lat)
        miss = np.hypot(x - stated.x.values[columns], y - stated.y.values[rows, None]).max()
        if miss < least:
            best, least = Grid(stated.y, stated.x, projections.mapping_of_crs(crs)), miss
    return best

"""Regions as users give them (a box, a GeoJSON polygon or a mask), laid on the radar grid."""

import json
from collections.abc import Iterator
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import Grid


def region_mask(region: Any, grid: Grid) -> np.ndarray:
    """Which pixel centres (y, x), in the grid's own order, lie in a region.

    A box (xmin, ymin, xmax, ymax) or point (x, y) is in the grid's coordinates. GeoJSON is a file
    or a dict. A mask is an array of the grid's shape, a `.npy` file of one, or a DataArray.
    """
    name = region if isinstance(region, str | PathLike) else "the region"
    try:
        if isinstance(region, str | PathLike):
            path = Path(region)
            region = np.load(path) if path.suffix == ".npy" else json.loads(path.read_bytes())
        if isinstance(region, dict):
            return _geojson_mask(region, grid)
        if isinstance(region, xr.DataArray):
            region = region.sel(y=grid.y.values, x=grid.x.values).transpose("y", "x")
        values = np.asarray(region, float)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{name}: not a usable box, GeoJSON polygon or mask ({error})") from error
    if values.shape == (2,):
        return _point_mask(values, grid)
    if values.shape == grid.shape:
        return values > 0
    if values.shape != (4,) or not (values[:2] < values[2:]).all():
        raise InputError(
            f"{name}: expected XMIN,YMIN,XMAX,YMAX in that order, or a mask shaped {grid.shape}"
        )
    x, y = grid.x.values, grid.y.values[:, None]
    return (values[0] <= x) & (x <= values[2]) & (values[1] <= y) & (y <= values[3])


def read_places(path: Path) -> dict[str, Any]:
    """Each feature of a GeoJSON file, by its name or id, or else its number."""
    try:
        geojson = json.loads(path.read_bytes())
        places = {}
        for number, feature in enumerate(geojson.get("features") or [geojson], 1):
            about = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
            labels = (
                about.get("name"),
                feature.get("id"),
                about.get("id"),
                f"{path.stem} {number}",
            )
            name = str(next(label for label in labels if label is not None))
            places[f"{name} ({number})" if name in places else name] = feature | {
                "crs": geojson.get("crs")
            }
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path}: not a usable GeoJSON file ({error})") from error
    return places


def _point_mask(point: np.ndarray, grid: Grid) -> np.ndarray:
    mask = np.zeros(grid.shape, bool)
    axes = grid.y.values, grid.x.values
    distances = [
        np.abs(axis - value) / abs(axis[1] - axis[0])
        for axis, value in zip(axes, point[::-1], strict=True)
    ]
    mask[distances[0].argmin(), distances[1].argmin()] = all(d.min() <= 0.501 for d in distances)
    return mask


def _geojson_mask(geojson: dict[str, Any], grid: Grid) -> np.ndarray:
    from matplotlib.path import Path as Outline

    system = (geojson.get("crs") or {}).get("properties", {}).get("name", "OGC:CRS84")
    mask = np.zeros(grid.shape, bool)
    for rings in _shapes(geojson):
        outer, *holes = _on_grid([np.array(ring, float)[:, :2] for ring in rings], system, grid)
        columns, rows = (
            np.flatnonzero((axis.values >= low) & (axis.values <= high))
            for axis, low, high in zip((grid.x, grid.y), outer.min(0), outer.max(0), strict=True)
        )
        centres = np.stack(np.meshgrid(grid.x.values[columns], grid.y.values[rows]), -1).reshape(
            -1, 2
        )
        inside = Outline(outer).contains_points(centres)
        for hole in holes:
            inside &= ~Outline(hole).contains_points(centres)
        if inside.any():
            mask[np.ix_(rows, columns)] |= inside.reshape(len(rows), len(columns))
        else:  # A point, or an area too small to hold a pixel's centre, takes its pixel.
            mask |= _point_mask(outer.mean(0), grid)
    return mask


def _shapes(geojson: dict[str, Any]) -> Iterator[list[Any]]:
    """The rings of each polygon; a point is a ring of one."""
    match geojson["type"]:
        case "Point":
            yield [[geojson["coordinates"]]]
        case "Polygon":
            yield geojson["coordinates"]
        case "MultiPolygon":
            yield from geojson["coordinates"]
        case "Feature":
            yield from _shapes(geojson["geometry"])
        case "FeatureCollection" | "GeometryCollection":
            for part in geojson.get("features") or geojson["geometries"]:
                yield from _shapes(part)
        case other:
            raise ValueError(f"a {other} is neither an area nor a point")


def _on_grid(rings: list[np.ndarray], system: str, grid: Grid) -> list[np.ndarray]:
    """On a grid without a projection, GeoJSON can only be in the grid's own coordinates."""
    points = np.concatenate(rings)
    if grid.mapping or grid.in_degrees:
        import pyproj

        try:
            mapping = json.dumps(grid.mapping, default=lambda value: value.tolist())
            transformer = _transformer(system, mapping)
            points = np.column_stack(
                transformer.transform(points[:, 0], points[:, 1], errcheck=True)
            )
        except pyproj.exceptions.ProjError as error:
            raise ValueError(f"its coordinates are not longitude and latitude: {error}") from error
        if grid.x.attrs.get("units", "").lower().startswith("k"):
            points *= transformer.target_crs.axis_info[0].unit_conversion_factor / 1000
    if grid.in_degrees and grid.x.values.max() > 180:
        points[:, 0] %= 360
    return np.split(points, np.cumsum([len(ring) for ring in rings])[:-1])


@cache
def _transformer(system: str, mapping: str) -> Any:
    import pyproj

    attrs = json.loads(mapping)
    target = pyproj.CRS.from_cf(attrs) if attrs else "OGC:CRS84"
    return pyproj.Transformer.from_crs(system, target, always_xy=True)

"""Regions as users give them (a box, a GeoJSON polygon or a mask), laid on the radar grid."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.radar.grid import Grid


def region_mask(region: Any, grid: Grid) -> np.ndarray:
    """Which pixel centres (y, x), in the grid's own order, lie in a region.

    A box is (xmin, ymin, xmax, ymax) in the grid's coordinates. GeoJSON is a file or a dict. A
    mask is an array of the grid's shape, a `.npy` file of one, or a DataArray on its coordinates.
    """
    name = region if isinstance(region, str | PathLike) else "the region"
    try:
        if isinstance(region, str | PathLike):
            path = Path(region)
            region = np.load(path) if path.suffix == ".npy" else json.loads(path.read_bytes())
        if isinstance(region, dict):
            return _polygon_mask(region, grid)
        if isinstance(region, xr.DataArray):
            region = region.sel(y=grid.y.values, x=grid.x.values).transpose("y", "x")
        values = np.asarray(region, float)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{name}: not a usable box, GeoJSON polygon or mask ({error})") from error
    if values.shape == grid.shape:
        return values > 0
    if values.shape != (4,) or not (values[:2] < values[2:]).all():
        raise InputError(
            f"{name}: expected XMIN,YMIN,XMAX,YMAX in that order, or a mask shaped {grid.shape}"
        )
    x, y = grid.x.values, grid.y.values[:, None]
    return (values[0] <= x) & (x <= values[2]) & (values[1] <= y) & (y <= values[3])


def _polygon_mask(geojson: dict[str, Any], grid: Grid) -> np.ndarray:
    from matplotlib.path import Path as Outline

    centres = np.stack(np.meshgrid(grid.x.values, grid.y.values), axis=-1).reshape(-1, 2)
    system = (geojson.get("crs") or {}).get("properties", {}).get("name", "OGC:CRS84")
    mask = np.zeros(len(centres), bool)
    for polygon in _polygons(geojson):
        outer, *holes = (_on_grid(np.array(ring, float)[:, :2], system, grid) for ring in polygon)
        near = np.flatnonzero(((centres >= outer.min(0)) & (centres <= outer.max(0))).all(1))
        inside = Outline(outer).contains_points(centres[near])
        for hole in holes:
            inside &= ~Outline(hole).contains_points(centres[near])
        mask[near[inside]] = True
    return mask.reshape(grid.shape)


def _polygons(geojson: dict[str, Any]) -> Iterator[list[Any]]:
    match geojson["type"]:
        case "Polygon":
            yield geojson["coordinates"]
        case "MultiPolygon":
            yield from geojson["coordinates"]
        case "Feature":
            yield from _polygons(geojson["geometry"])
        case "FeatureCollection" | "GeometryCollection":
            for part in geojson.get("features") or geojson["geometries"]:
                yield from _polygons(part)
        case other:
            raise ValueError(f"a {other} has no area")


def _on_grid(ring: np.ndarray, system: str, grid: Grid) -> np.ndarray:
    """On a grid without a projection, GeoJSON can only be in the grid's own coordinates."""
    if grid.mapping:
        import pyproj

        try:
            target = pyproj.CRS.from_cf(grid.mapping)
            transformer = pyproj.Transformer.from_crs(system, target, always_xy=True)
            ring = np.column_stack(transformer.transform(ring[:, 0], ring[:, 1], errcheck=True))
        except pyproj.exceptions.ProjError as error:
            raise ValueError(f"its coordinates are not longitude and latitude: {error}") from error
        if grid.x.attrs.get("units", "").lower().startswith("k"):
            ring = ring / 1000 * target.axis_info[0].unit_conversion_factor
    if grid.x.attrs.get("units", "").startswith("degree") and grid.x.values.max() > 180:
        ring[:, 0] %= 360
    return ring

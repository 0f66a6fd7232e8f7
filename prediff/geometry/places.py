"""Named places from the files that users have: GeoJSON, shapefiles and the like, CSV of points."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from prediff.errors import InputError

LONLAT = "OGC:CRS84"
OWN_COORDINATES = "grid"
GIS_ENDINGS = (".shp", ".zip", ".gpkg", ".fgb", ".kml")
TABLE_ENDINGS = (".csv", ".tsv", ".txt")
_POINT_COLUMNS = {
    LONLAT: (("lon", "longitude", "long", "lng"), ("lat", "latitude")),
    OWN_COORDINATES: (("x",), ("y",)),
}
HEADER_LINES = 50  # A title or notes may stand above the header.
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null")
_NAME_PROPERTIES = ("name", "place", "town", "station", "id")
# What a file holds: each feature's geometry and properties, and the coordinate system.
_Features = tuple[list[Any], list[dict[str, Any]], str | None]


@dataclass(frozen=True, eq=False)
class Place:
    """A point, line or area, as its file gives it.

    Attributes:
        geometry: A shapely geometry, which is empty if the feature has none.
        crs: Its coordinate system, as pyproj takes it; `OWN_COORDINATES` for those of the radar
            grid; None if unstated, which means longitude and latitude wherever the grid has them.
        source: The file, for messages.
        bounds: (xmin, ymin, xmax, ymax) of everything in that file.
    """

    geometry: shapely.Geometry
    crs: str | None = None
    source: str = "the region"
    bounds: Sequence[float] | None = None


def read_places(path: str | PathLike[str], name_property: str | None = None) -> dict[str, Place]:
    """Each feature of a file under a name of its own.

    Args:
        path: GeoJSON; a shapefile, also zipped; a GeoPackage; or a CSV of points, with the columns
            `lon` and `lat`, or `x` and `y` in the grid's coordinates.
        name_property: The property or column that names the places. By default it is `name` or
            `id`, and else the places are numbered.

    Example:
        `prediff.place_series(forecast, read_places("basins.shp", "BASIN_NAME"))`
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file")
    ending = path.suffix.lower()
    read = _table if ending in TABLE_ENDINGS else _gis if ending in GIS_ENDINGS else _geojson_file
    try:
        geometries, properties, crs = read(path)
    except (
        *(OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError),
        *(ShapelyError, csv.Error),
    ) as error:
        raise InputError(f"{path}: not a usable file of places ({error})") from error
    if not geometries:
        raise InputError(f"{path}: holds no places")
    geometries = [shapely.Point() if each is None else each for each in geometries]
    names, bounds = _names(properties, name_property, path), list(shapely.total_bounds(geometries))
    return {
        name: Place(geometry, crs, str(path), bounds)
        for name, geometry in zip(unique_names(names), geometries, strict=True)
    }


def place_of_geojson(geojson: Mapping[str, Any]) -> Place:
    """All features of a GeoJSON object as one place."""
    geometries, _, crs = _geojson(geojson)
    parts = [each for each in geometries if each is not None]
    return Place(parts[0] if len(parts) == 1 else shapely.GeometryCollection(parts), crs)


def unique_names(names: Sequence[str]) -> list[str]:
    """A repeated name gets its position, or the next free number: A, B, A become A, B, A (3)."""
    taken, seen, unique = set(names), Counter[str](), []
    for number, name in enumerate(names, 1):
        label = name
        while seen[name] and label in taken:
            label, number = f"{name} ({number})", number + 1
        seen[name] += 1
        taken.add(label)
        unique.append(label)
    return unique


def _names(properties: list[dict[str, Any]], chosen: str | None, path: Path) -> list[str]:
    known = list(dict.fromkeys(key for each in properties for key in each))
    wanted = [chosen.lower()] if chosen else _NAME_PROPERTIES
    keys = [chosen] if chosen in known else [k for w in wanted for k in known if k.lower() == w]
    if chosen and not keys:
        raise InputError(f"{path}: has no property {chosen!r}, only {', '.join(known) or 'none'}")

    def labels(about: dict[str, Any]) -> Iterator[str]:
        for value in map(about.get, keys):
            if isinstance(value, float):  # Whole numbers become floats in a column with blanks.
                value = None if np.isnan(value) else f"{value:.15g}"
            if value is not None and str(value).strip():
                yield str(value).strip()

    return [next(labels(each), f"{path.stem} {n}") for n, each in enumerate(properties, 1)]


def _geojson_file(path: Path) -> _Features:
    return _geojson(json.loads(_text(path)))


def _geojson(geojson: Mapping[str, Any]) -> _Features:
    features = geojson["features"] if geojson["type"] == "FeatureCollection" else [geojson]
    geometries = [each.get("geometry") if each["type"] == "Feature" else each for each in features]
    properties = [
        (each.get("properties") or {}) | ({"id": each["id"]} if "id" in each else {})
        for each in features
    ]
    crs = (geojson.get("crs") or {}).get("properties", {}).get("name")
    return [shape(dict(each)) if each else None for each in geometries], properties, crs


def _gis(path: Path) -> _Features:
    import pyogrio

    if len(layers := pyogrio.list_layers(path)) > 1:
        raise ValueError(f"it has several layers: {', '.join(layers[:, 0])}; export one")
    about, _, geometries, columns = pyogrio.raw.read(path, force_2d=True)
    properties = [
        {name: column[row] for name, column in zip(about["fields"], columns, strict=True)}
        for row in range(len(geometries))
    ]
    return list(shapely.from_wkb(geometries)), properties, about["crs"]


def _table(path: Path) -> _Features:
    """Spreadsheets in much of the world save semicolons between cells and commas in numbers."""
    lines = _text(path).splitlines(True)
    for top, line in enumerate(lines[:HEADER_LINES]):
        dialect: Any = {"delimiter": max(",;\t", key=line.count), "skipinitialspace": True}
        header = [name.strip() for name in next(csv.reader([line], **dialect))]
        for crs, axes in _POINT_COLUMNS.items():
            columns = [next((k for k in header if k.lower() in names), "") for names in axes]
            if all(columns):
                reader, points, rows = csv.reader(lines[top + 1 :], **dialect), [], []
                for cells in filter(lambda cells: "".join(cells).strip(), reader):
                    rows.append(row := dict(zip(header, cells, strict=False)))
                    number = top + 1 + reader.line_num
                    points.append(_point([row.get(name, "") for name in columns], number))
                return points, rows, crs
    found = f"begins with {lines[0].strip()[:80]!r}" if lines else "is empty"
    raise ValueError(f"it needs the columns lon and lat, or x and y, but {found}")


def _point(cells: list[str], line: int) -> shapely.Point | None:
    cells = [cell.strip() for cell in cells]
    if any(cell.lower() in _BLANKS for cell in cells):
        return None
    try:
        return shapely.Point([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        raise ValueError(f"line {line} has {' and '.join(cells)}, not two numbers") from None


def _text(path: Path) -> str:
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252")  # what spreadsheets save as plain CSV

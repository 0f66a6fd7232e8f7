"""Between CF grid mappings and pyproj, which is imported only where a projection is used."""

import json
import re
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pyproj

EARTH_CIRCUMFERENCE_KM = 40_000
WGS84_MAPPING = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "reference_ellipsoid_name": "WGS 84",
    "prime_meridian_name": "Greenwich",
    "horizontal_datum_name": "World Geodetic System 1984",
    "geographic_crs_name": "WGS 84",
}
_DATUM_NAMES = {name for name in WGS84_MAPPING if name.endswith("_name")} - {"grid_mapping_name"}


@cache
def parse_crs(text: str) -> pyproj.CRS:
    """A PROJ string, WKT or EPSG code. KNMI's habit of giving the Earth's radii in km is mended."""
    import pyproj

    radius = r"(\+[abR]=)(6\d{3}(?:\.\d*)?)(?![\d.e])"
    return pyproj.CRS(re.sub(radius, lambda m: f"{m[1]}{float(m[2]) * 1000:.3f}", text))


@cache
def projector(crs: pyproj.CRS) -> pyproj.Proj:
    """From longitude and latitude on a system's own datum to its x and y."""
    import pyproj

    with warnings.catch_warnings(action="ignore"):  # It warns that it goes through a PROJ string.
        return pyproj.Proj(crs)


@cache
def lonlat_transformer(crs: pyproj.CRS) -> pyproj.Transformer:
    """From a system's x and y to longitude and latitude in WGS 84."""
    import pyproj

    return pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)


def metres_in_unit(crs: pyproj.CRS) -> float:
    """The length of a projected system's unit."""
    return crs.axis_info[0].unit_conversion_factor


def in_unit(crs: pyproj.CRS, metres: float) -> pyproj.CRS:
    """The same projection, with x and y counted in units of this many metres."""
    if np.isclose(metres_in_unit(crs), metres, rtol=1e-7):
        return crs
    description = crs.to_json_dict()
    projected = description.get("source_crs", description)
    projected.pop("id", None)
    name = {1: "metre", 1000: "kilometre"}.get(metres, "foot")  # type: ignore[call-overload]
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": metres}
    return type(crs).from_json_dict(description)


def ground_scale(crs: pyproj.CRS, x: float, y: float) -> tuple[float, float]:
    """Metres on the ground for each metre on the map at a point, along y and along x."""
    import pyproj

    reach = 1000 / metres_in_unit(crs)
    lon, lat = projector(crs)([x, x, x + reach], [y, y + reach, y], inverse=True)
    metres = pyproj.Geod(ellps="WGS84").inv([lon[0]] * 2, [lat[0]] * 2, lon[1:], lat[1:])[2]
    return metres[0] / 1000, metres[1] / 1000


def wrap_longitude(longitude: np.ndarray, centre: float) -> np.ndarray:
    """The same meridians, within 180 degrees of `centre`."""
    with np.errstate(invalid="ignore"):
        return np.asarray(longitude - 360 * np.round((longitude - centre) / 360))


def continuous_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """A row of longitudes without the jump where it crosses 0 or 180 degrees."""
    if np.abs(np.diff(longitudes)).max(initial=0) < 180:
        return longitudes
    unwrapped = np.unwrap(longitudes.astype(np.float64), period=360)
    return unwrapped - 360 * ((unwrapped.min() + 180) // 360)


@cache
def mapping_of_crs(crs: pyproj.CRS) -> dict[str, Any]:
    """The attributes of a CF grid mapping."""
    with warnings.catch_warnings(action="ignore"):  # What CF's names cannot say, crs_wkt keeps.
        mapping = crs.to_cf()
    if mapping.get("grid_mapping_name") == "polar_stereographic":  # CF needs it; pyproj omits it.
        pole = np.copysign(90.0, mapping.get("standard_parallel", 1))
        mapping.setdefault("latitude_of_projection_origin", pole)
    if "azimuth_of_central_line" in mapping:  # Checkers know it by its name in early CF.
        mapping["azimuth"] = mapping["azimuth_of_central_line"]
    mapping = {
        name: value for name, value in mapping.items() if not str(value).lower().startswith("unk")
    }
    if mapping.keys() >= _DATUM_NAMES:
        return mapping
    # CF wants all of these names or none.
    return {k: v for k, v in mapping.items() if k not in {*_DATUM_NAMES, "projected_crs_name"}}


def crs_of_mapping(mapping: dict[str, Any], metres: float | None) -> pyproj.CRS | None:
    """The system of a CF grid mapping, for coordinates in units of `metres` (None: degrees).

    None if the mapping describes no system that such coordinates could be in.
    """
    return _crs_of_mapping(json.dumps(mapping, default=lambda value: value.tolist()), metres)


@cache
def _crs_of_mapping(text: str, metres: float | None) -> pyproj.CRS | None:
    import pyproj

    mapping = json.loads(text)
    for name in ("false_easting", "false_northing"):
        # CF gives these in the coordinates' unit, though some files in km give metres.
        if metres and name in mapping:
            in_metres = metres == 1000 and abs(float(mapping[name])) > EARTH_CIRCUMFERENCE_KM
            mapping[name] = float(mapping[name]) * (1 if in_metres else metres)
    # Without a name, pyproj searches its whole database for the meridian.
    if not mapping.get("longitude_of_prime_meridian"):
        mapping |= {"longitude_of_prime_meridian": 0.0, "prime_meridian_name": "Greenwich"}
    try:
        crs = pyproj.CRS.from_cf(mapping)
    except pyproj.exceptions.CRSError, KeyError:
        return None
    if crs.is_projected != bool(metres):
        return None
    return in_unit(crs, metres) if metres else crs

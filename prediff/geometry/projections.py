"""Between CF grid mappings and pyproj, which is imported only when a place is needed."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pyproj

EARTH_CIRCUMFERENCE_KM = 40_000


def crs_of_mapping(mapping: dict[str, Any], metres: float | None) -> "pyproj.CRS | None":
    """The system of a CF grid mapping, for coordinates in units of `metres` (None: degrees)."""
    return _crs_of_mapping(json.dumps(mapping, default=lambda value: value.tolist()), metres)


@cache
def lonlat_transformer(crs: "pyproj.CRS") -> "pyproj.Transformer":
    """From a system's x and y to longitude and latitude in WGS 84."""
    import pyproj

    return pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)


def wrap_longitude(longitude: np.ndarray, centre: float) -> np.ndarray:
    """The same meridians, within 180 degrees of `centre`."""
    with np.errstate(invalid="ignore"):
        return longitude - 360 * np.round((longitude - centre) / 360)


@cache
def _crs_of_mapping(text: str, metres: float | None) -> "pyproj.CRS | None":
    import pyproj

    mapping = json.loads(text)
    for name in ("false_easting", "false_northing"):
        # CF gives these in the coordinates' unit, though some files in km give metres.
        if metres and name in mapping and abs(mapping[name]) < EARTH_CIRCUMFERENCE_KM:
            mapping[name] *= metres
    try:
        crs = pyproj.CRS.from_cf(mapping) if mapping else pyproj.CRS("EPSG:4326")
    except (pyproj.exceptions.CRSError, KeyError):
        return None
    if metres is None or np.isclose(crs.axis_info[0].unit_conversion_factor, metres):
        return crs
    description = crs.to_json_dict()
    projected = description.get("source_crs", description)
    projected.pop("id", None)
    unit = {"type": "LinearUnit", "name": "kilometre", "conversion_factor": 1000}
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = "metre" if metres == 1 else unit
    return pyproj.CRS.from_json_dict(description)

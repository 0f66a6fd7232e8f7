"""GeoTIFF images, which say where they are but seldom when or of what."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.names import require_time_in_name
from prediff.io.readers.source import Source
from prediff.io.units import Units, parse_units

NO_DATA, NO_ECHO = -9999, -9998  # as Italy's Radar-DPC writes them, without saying so
UNITS_BY_WORD = {"vmi": "dBZ", "dbz": "dBZ", "dbzh": "dBZ", "sri": "mm/h"}


def scan_geotiff(path: Path, units: str | None) -> Source:
    rasterio = import_extra("rasterio", "geotiff", path)
    with rasterio.open(path, driver="GTiff") as image:
        place, shape, system = image.transform, image.shape, image.crs
        if image.count != 1 or place.b or place.d or place.is_identity:
            raise InputError(
                f"{path}: expected one band of values on a georeferenced, unrotated grid"
            )
        words = re.findall("[a-z]+", path.stem.lower())
        units = units or image.units[0] or next(filter(None, map(UNITS_BY_WORD.get, words)), None)

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with rasterio.open(path, driver="GTiff") as image:
            codes = image.read(1, masked=True)[region].astype(np.float32).filled(np.nan)
            values = codes * image.scales[0] + image.offsets[0]
        values[codes == NO_ECHO] = (
            -np.inf if parse_units(units or "") == Units("reflectivity") else 0
        )
        values[codes == NO_DATA] = np.nan
        return values[None]

    grid = Grid.from_corner(
        place.c, place.f, (-place.e, place.a), shape, system.to_wkt() if system else ""
    )
    return Source(str(path), require_time_in_name(path), grid, units, read)

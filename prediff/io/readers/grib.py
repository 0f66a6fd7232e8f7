"""GRIB2 fields on a latitude-longitude grid, plain or gzipped, as NOAA's MRMS gives them."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.source import Source

NO_COVERAGE = (-3, -999)  # MRMS' codes, for rain and for reflectivity


def scan_grib(path: Path) -> Source:
    gribberish = import_extra("gribberish", "grib", path)

    def content() -> bytes:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    whole = content()
    # Checked here because gribberish reports a broken message by a panic, which it prints.
    if not whole.startswith(b"GRIB") or int.from_bytes(whole[8:16]) != len(whole):
        raise InputError(f"{path}: not one whole GRIB2 message")
    about = gribberish.parse_grib_message_metadata(whole, 0)
    if not about.is_regular_grid:
        raise InputError(f"{path}: only GRIB2 on a regular latitude-longitude grid can be read")

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        values = gribberish.parse_grib_array(content(), 0).reshape(about.grid_shape)[region]
        return np.where(np.isin(values, NO_COVERAGE), np.nan, values.astype(np.float32))[None]

    latitudes, longitudes = about.latlng()
    grid = Grid(
        xr.Variable("y", latitudes, {"units": "degrees_north"}),
        xr.Variable("x", longitudes, {"units": "degrees_east"}),
    )
    start, end = (
        t and t.replace(tzinfo=None) for t in (about.forecast_date, about.forecast_date_end)
    )
    hours = (end - start).total_seconds() / 3600 if end else None
    return Source(
        str(path), np.array([end or start], "datetime64[s]"), grid, about.units, read, hours
    )

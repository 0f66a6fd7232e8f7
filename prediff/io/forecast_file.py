"""Opens the forecasts that prediff wrote."""

from os import PathLike
from pathlib import Path

import xarray as xr

from prediff.errors import InputError
from prediff.io.readers.cf import open_cf
from prediff.io.readers.files import existing_paths
from prediff.io.readers.source import FORECAST_ATTRIBUTE, reading
from prediff.nowcast.ensemble import FORMAT_VERSION


def open_forecast(path: str | PathLike[str]) -> xr.Dataset:
    """A forecast or scenario from NetCDF or Zarr. Images are read only as they are used."""
    with reading(path):
        forecast = open_cf(existing_paths(Path(path))[0], decode_timedelta=True)
    version = forecast.attrs.get(FORECAST_ATTRIBUTE)
    if version == FORMAT_VERSION and "precip_intensity" in forecast:
        return forecast
    forecast.close()
    if version is not None and version > FORMAT_VERSION:
        raise InputError(f"{path}: forecast format {version}, which needs a newer prediff")
    raise InputError(f"{path}: not a file of prediff nowcast or prediff scenario")

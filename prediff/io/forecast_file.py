"""Opens the forecasts and products that prediff wrote."""

from os import PathLike
from pathlib import Path

import xarray as xr

from prediff.errors import InputError
from prediff.io.readers.cf import open_cf
from prediff.io.readers.files import existing_paths
from prediff.io.readers.source import FORECAST_ATTRIBUTE, reading
from prediff.io.schema import FORMAT_VERSION, RATES, step_minutes


def open_forecast(path: str | PathLike[str]) -> xr.Dataset:
    """A forecast or scenario from NetCDF or Zarr. Images are read only as they are used.

    Example:
        with prediff.open_forecast("forecast.nc") as forecast:
            chance = forecast["exceedance_probability"].sel(threshold=1).load()
    """
    return _open(path, RATES.name, "prediff nowcast or prediff scenario")


def open_maps(path: str | PathLike[str]) -> xr.Dataset:
    """As `open_forecast`, but a file of `prediff products` is taken too."""
    return _open(path, "x", "prediff nowcast, scenario or products")


def _open(path: str | PathLike[str], needed: str, makers: str) -> xr.Dataset:
    with reading(path):
        dataset = open_cf(existing_paths(Path(path))[0], decode_timedelta=True)
    version = dataset.attrs.get(FORECAST_ATTRIBUTE)
    if version == FORMAT_VERSION and needed in dataset:
        # Older files do not state the step, which a selection of one lead would lose.
        dataset.attrs.setdefault("step_minutes", step_minutes(dataset)[0])
        return dataset
    dataset.close()
    if version is not None and version > FORMAT_VERSION:
        raise InputError(f"{path}: forecast format {version}, which needs a newer prediff")
    raise InputError(f"{path}: not a file of {makers}")

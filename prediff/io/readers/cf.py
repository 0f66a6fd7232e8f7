"""CF NetCDF files and Zarr stores, and xarray objects laid out like them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import GRID_MAPPING, Grid, Region
from prediff.io.readers.source import FORECAST_ATTRIBUTE, Source
from prediff.io.units import parse_units

_AXIS_NAMES = {
    "y": {"y", "lat", "latitude", "rlat", "northing", "projection_y_coordinate", "grid_latitude"},
    "x": {"x", "lon", "longitude", "rlon", "easting", "projection_x_coordinate", "grid_longitude"},
}
_DEGREES = {"lat": "degrees_north", "lon": "degrees_east"}
_STANDARD_NAMES = {
    *("lwe_precipitation_rate", "precipitation_flux", "rainfall_flux", "rainfall_rate"),
    *("precipitation_amount", "rainfall_amount", "equivalent_reflectivity_factor"),
    *("lwe_thickness_of_precipitation_amount", "thickness_of_rainfall_amount"),
}
_RAIN_WORDS = ("precip", "rain", "reflectivity")


def open_cf(path: Path, decode_timedelta: bool = False) -> xr.Dataset:
    """A NetCDF file or Zarr store, unread."""
    if not path.is_dir():
        return xr.open_dataset(path, engine="netcdf4", decode_timedelta=decode_timedelta)
    import_extra("zarr", "zarr", path)
    return xr.open_dataset(
        path, engine="zarr", consolidated=False, decode_timedelta=decode_timedelta
    )


def scan_cf(path: Path, variable: str | None) -> Source | None:
    with open_cf(path) as dataset:
        if FORECAST_ATTRIBUTE in dataset.attrs:
            return None
        name = choose_variable(dataset, variable, str(path))
        source = scan_dataset(dataset, name, str(path))

    def read(indices: Sequence[int], region: Region) -> np.ndarray:
        with open_cf(path) as reopened:
            return _read(_as_frames(reopened[name], str(path)), indices, region)

    return replace(source, read=read)


def check_classic_is_whole(path: Path) -> None:
    """Past the end of a classic file the library reads zeros, which would pass for dry weather.

    Past the end of a buffer it raises an error.
    """
    with netCDF4.Dataset(path, memory=np.memmap(path, mode="r").data) as file:
        for variable in file.variables.values():
            if variable.size:
                variable[(-1,) * variable.ndim]


def scan_dataset(dataset: xr.Dataset, variable: str | None, name: str) -> Source:
    field = dataset[choose_variable(dataset, variable, name)]
    frames = _as_frames(field, name)
    mapping = field.attrs.get("grid_mapping") or field.encoding.get("grid_mapping", GRID_MAPPING)
    grid = Grid(
        _coordinate(field, "y", name),
        _coordinate(field, "x", name),
        dict(dataset[mapping].attrs) if mapping in dataset.variables else {},
    )
    times, hours = _times(dataset, field, name)
    if len(times) != len(frames):
        raise InputError(f"{name}: {len(frames)} frames have {len(times)} time stamps")
    credit = {key: str(dataset.attrs[key]) for key in ("source", "license") if key in dataset.attrs}
    units = field.attrs.get("units")
    return Source(name, times, grid, units, lambda *at: _read(frames, *at), hours, credit)


def _read(frames: xr.Variable, indices: Sequence[int], region: Region) -> np.ndarray:
    return frames[(list(indices), *region)].values


def choose_variable(dataset: xr.Dataset, variable: str | None, name: str) -> str:
    images = [
        str(key)
        for key, field in dataset.data_vars.items()
        if _dimension(field, "y") and _dimension(field, "x")
    ]
    if not images:
        raise InputError(f"{name}: no variable has dimensions such as y and x, or lat and lon")
    if variable:
        candidates = [key for key in images if key == variable]
    else:
        candidates = [key for key in images if _may_be_rain(dataset[key])] or images
        standard = [
            k for k in candidates if dataset[k].attrs.get("standard_name") in _STANDARD_NAMES
        ]
        candidates = standard or candidates
    if len(candidates) != 1:
        raise InputError(f"{name}: choose one of {', '.join(images)} with --variable")
    return candidates[0]


def _may_be_rain(field: xr.DataArray) -> bool:
    units = str(field.attrs.get("units", ""))
    if units in ("m", "m s-1", "m/s") or not units:  # These could be terrain, wind or a flag.
        label = f"{field.name} {field.attrs.get('standard_name', '')}".lower()
        return any(word in label for word in _RAIN_WORDS)
    return parse_units(units) is not None


def _dimension(field: xr.DataArray, axis: str) -> str | None:
    for dimension in field.dims:
        attrs = field[dimension].attrs
        labels = (dimension, attrs.get("axis"), attrs.get("standard_name"))
        if _AXIS_NAMES[axis] & {str(label).lower() for label in labels}:
            return str(dimension)
    return None


def _coordinate(field: xr.DataArray, axis: str, name: str) -> xr.Variable:
    dimension = str(_dimension(field, axis))
    if dimension not in field.coords:
        raise InputError(f"{name}: dimension {dimension} has no coordinate values")
    attrs = {key: value for key, value in field[dimension].attrs.items() if key != "bounds"}
    if dimension.lower()[:3] in _DEGREES:
        attrs.setdefault("units", _DEGREES[dimension.lower()[:3]])
    values = field[dimension].values
    steps = np.diff(values.astype(np.float64))
    if not steps.size or not steps[0] or not np.allclose(steps, steps.mean(), rtol=0.1, atol=0):
        raise InputError(f"{name}: {dimension} is not evenly spaced over 2 or more pixels")
    return xr.Variable(axis, values, attrs)


def _as_frames(field: xr.DataArray, name: str) -> xr.Variable:
    """The field as (time, y, x), still unread."""
    plane = [_dimension(field, "y"), _dimension(field, "x")]
    others = [dimension for dimension in field.dims if dimension not in plane]
    frames = field.variable.isel({d: 0 for d in others if field.sizes[d] == 1})
    if frames.ndim > 3:
        raise InputError(f"{name}: {field.name} has dimensions {field.dims}, not time, y and x")
    return frames.transpose(..., *plane) if frames.ndim == 3 else frames.set_dims(["time", *plane])


def _times(dataset: xr.Dataset, field: xr.DataArray, name: str) -> tuple[np.ndarray, float | None]:
    """Each frame's time, and the hours that it covers if the file says."""
    stamps = [
        stamp
        for stamp in (dataset[key] for key in dataset.variables)
        if stamp.dtype.kind == "M" and stamp.ndim <= 1 and set(stamp.dims) <= set(field.dims)
    ]
    named = [
        stamp
        for stamp in stamps
        if {str(stamp.name).lower(), stamp.attrs.get("standard_name")} & {"time", "valid_time"}
    ]
    candidates = named or stamps
    if not named and len(stamps) != 1:
        raise InputError(
            f"{name}: no time coordinate with units such as 'seconds since 1970-01-01'"
        )
    time = max(candidates, key=lambda stamp: stamp.size)
    period = None
    if time.attrs.get("bounds") in dataset.variables:
        period = np.diff(dataset[time.attrs["bounds"]].values)
    elif "start_time" in dataset.variables and dataset["start_time"].dtype.kind == "M":
        period = time.values - dataset["start_time"].values
    hours = None if period is None else float(np.min(period / np.timedelta64(1, "h")))
    if time.isnull().any():
        raise InputError(f"{name}: a time stamp is missing")
    return np.atleast_1d(time.values).astype("datetime64[s]"), hours or None

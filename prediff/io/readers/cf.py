"""Radar in the CF conventions: which variable, its times and periods, and its packing."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Region
from prediff.io.readers.cf_grid import image_plane, is_geographic, scan_grid
from prediff.io.readers.cf_packing import as_unsigned, is_unsigned, scan_encoding
from prediff.io.readers.source import Damaged, NotObserved, ReadOptions, Source
from prediff.io.times import MINUTE, SECOND, parse_time
from prediff.io.units import Units, parse_units

# On rates from amounts: an attribute if those overlap, and a coordinate if their period varies.
PERIOD_ATTRIBUTE = "averaging_minutes"
_STANDARD_NAMES = {
    *("lwe_precipitation_rate", "precipitation_flux", "rainfall_flux", "rainfall_rate"),
    *("precipitation_amount", "rainfall_amount", "equivalent_reflectivity_factor"),
    *("lwe_thickness_of_precipitation_amount", "thickness_of_rainfall_amount"),
}
_RAIN_WORDS = ("precip", "rain", "reflectivity")
# Opens a variable of a file, by name, as an array of the numbers as they are stored.
OpenStored = Callable[[str], AbstractContextManager[Any]]


def open_cf(path: Path, decode_timedelta: bool = False, **options: Any) -> xr.Dataset:
    """A NetCDF file or Zarr store, unread."""
    if path.is_dir():
        import_extra("zarr", "zarr", path)
    options |= {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values")
        return xr.open_dataset(path, decode_timedelta=decode_timedelta, **options)


def scan_dataset(
    dataset: xr.Dataset,
    options: ReadOptions | None,
    name: str,
    open_stored: OpenStored | None = None,
) -> Source:
    """The frames of a dataset in memory, or of a file whose images `open_stored` gives."""
    options = options or ReadOptions()
    variable = choose_variable(dataset, options.variable, name)
    field = dataset.variables[variable]
    grid, plane = scan_grid(dataset, field, name, options.pixel_km)
    units = parse_units(options.units or str(field.attrs.get("units", "")))
    time = _time_variable(dataset, field, name)
    times, periods = _times_and_periods(dataset, variable, time, units)
    along = [dimension for dimension in time.dims if dimension not in plane]
    fixed = _choose_level(dataset, field, [*along, *plane], name, options)
    order = [d for d in field.dims if d not in fixed]
    axes = [order.index(dimension) for dimension in (*along, *plane)]

    def read(indices: Sequence[int], region: Region) -> np.ndarray:
        run = list(indices) == list(range(indices[0], indices[-1] + 1))
        spans = [(indices[0], indices[-1] + 1)] if run else [(i, i + 1) for i in indices]
        place = fixed | dict(zip(plane, region, strict=True))
        with open_stored(variable) if open_stored else nullcontext(field) as stored:
            parts = [
                np.asarray(stored[tuple(place.get(d, slice(*span)) for d in field.dims)])
                for span in spans
            ]
        frames = [part.transpose(axes) if along else part.transpose(axes)[None] for part in parts]
        codes = frames[0] if run else np.concatenate(frames)
        return as_unsigned(codes) if open_stored and is_unsigned(field) else codes

    source = Source(
        name,
        times,
        grid,
        field.attrs.get("units"),
        read,
        periods,
        {key: str(dataset.attrs[key]) for key in ("source", "license") if key in dataset.attrs},
        scan_encoding(field, units, stored=bool(open_stored)),
        f"CF, {variable}",
    )
    written = ~np.isnat(times)
    if not written.any():
        raise Damaged(f"{name}: holds no frame with a time stamp")
    if last := dataset.attrs.get("last_valid_timestep"):  # mlcast lays out times still to come.
        written &= times <= parse_time(last, f"{name}: last_valid_timestep")
    return source.only(written & _observed(dataset, source, time) if open_stored else written)


def choose_variable(dataset: xr.Dataset, variable: str | None, name: str) -> str:
    """The name of the variable that holds the rain, which is `variable` if that is given."""
    fields = {str(key): dataset.variables[key] for key in dataset.data_vars}
    images = [
        key
        for key, field in fields.items()
        if field.ndim >= 2
        and not any(is_geographic(key, field, axis) for axis in "yx")
        and image_plane(dataset, field)
    ]
    if not images:
        raise Damaged(f"{name}: no variable has dimensions such as y and x, or lat and lon")
    if variable:
        candidates = [key for key in images if key == variable]
    else:
        candidates = [key for key in images if _may_be_rain(key, fields[key])] or images
        standard = [
            k for k in candidates if fields[k].attrs.get("standard_name") in _STANDARD_NAMES
        ]
        candidates = standard or candidates
    if len(candidates) != 1:
        raise InputError(f"{name}: choose one of {', '.join(images)} with --variable")
    return candidates[0]


def _may_be_rain(name: str, field: xr.Variable) -> bool:
    units = str(field.attrs.get("units", ""))
    if units in ("m", "m s-1", "m/s") or not units:  # These could be terrain, wind or a flag.
        label = f"{name} {field.attrs.get('standard_name', '')}".lower()
        return any(word in label for word in _RAIN_WORDS)
    return parse_units(units) is not None


def _choose_level(
    dataset: xr.Dataset, field: xr.Variable, kept: list[Any], name: str, options: ReadOptions
) -> dict[Any, Any]:
    """The index along each dimension that is not time, y or x."""
    fixed = {dimension: 0 for dimension in field.dims if dimension not in kept}
    several = [dimension for dimension in fixed if field.sizes[dimension] > 1]
    if len(several) > 1:
        raise InputError(f"{name}: has dimensions {field.dims}, not time, y, x and one level")
    if not several:
        options.choose_level(name, ["the only one"])
        return fixed
    labels = [f"{several[0]} {value}" for value in dataset[several[0]].values]
    return fixed | {several[0]: options.choose_level(name, labels)}


def _stamps(dataset: xr.Dataset, field: xr.Variable) -> dict[str, xr.Variable]:
    return {
        str(key): stamp
        for key, stamp in dataset.variables.items()
        if stamp.dtype.kind == "M"
        and stamp.ndim <= 1
        and (set(stamp.dims) <= set(field.dims) or stamp.size == 1)
    }


def _time_variable(dataset: xr.Dataset, field: xr.Variable, name: str) -> xr.Variable:
    stamps = _stamps(dataset, field)
    named = [
        stamp
        for key, stamp in stamps.items()
        if {key.lower(), stamp.attrs.get("standard_name")} & {"time", "valid_time"}
    ]
    if not named and len(stamps) != 1:
        raise InputError(
            f"{name}: no time coordinate with units such as 'seconds since 1970-01-01'"
        )
    time = max(named or stamps.values(), key=lambda stamp: stamp.size)
    return time if set(time.dims) <= set(field.dims) else time.squeeze()


def _seconds(stamp: xr.Variable) -> np.ndarray:
    # Times stored as fractions of a day fall just short of the second.
    return (np.atleast_1d(stamp.values) + np.timedelta64(500, "ms")).astype("datetime64[s]")


def _times_and_periods(
    dataset: xr.Dataset, variable: str, time: xr.Variable, units: Units | None
) -> tuple[np.ndarray, np.ndarray | None]:
    times, field = _seconds(time), dataset.variables[variable]
    minutes = field.attrs.get(PERIOD_ATTRIBUTE)
    if units and units.kind == "amount":
        stamps = _stamps(dataset, field)
        bounds = time.attrs.get("bounds") or time.encoding.get("bounds")
        if bounds in dataset.variables and dataset.variables[bounds].dtype.kind == "M":
            edges = _seconds(dataset.variables[bounds].transpose(*time.dims, ...)).reshape(-1, 2)
            starts, times = edges.min(1), edges.max(1)
        else:
            times = _seconds(stamps["end_time"]) if _same_size(stamps, "end_time", time) else times
            starts = _seconds(stamps["start_time"]) if "start_time" in stamps else times
        if not (times <= starts).all():
            return times, np.maximum(times - starts, SECOND)
        if total := re.search(r"QPE_?(\d\d)([HM])", variable):  # MRMS, as servers convert it
            minutes = int(total[1]) * (60 if total[2] == "H" else 1)
    if PERIOD_ATTRIBUTE in dataset.variables:
        return times, np.rint(60 * dataset[PERIOD_ATTRIBUTE].values.ravel()).astype(int) * SECOND
    return times, np.full(len(times), round(60 * minutes) * SECOND) if minutes else None


def _same_size(stamps: dict[str, xr.Variable], key: str, time: xr.Variable) -> bool:
    return key in stamps and stamps[key].size == time.size


def _observed(dataset: xr.Dataset, source: Source, time: xr.Variable) -> np.ndarray:
    """Which frames are no forecast: those up to the time at which one was issued."""
    for key, stamp in _stamps(dataset, time).items():
        if "forecast_reference_time" in (key, stamp.attrs.get("standard_name")):
            issued = _seconds(stamp) + MINUTE
            # An observed amount may give the start of its period as the reference time.
            starts = source.times if source.periods is None else source.times - source.periods
            if not (starts > issued).any():
                continue
            if not (source.times <= issued).any():
                raise NotObserved(f"{source.name}: holds a forecast, not radar")
            return source.times <= issued
    return np.ones(len(source.times), bool)

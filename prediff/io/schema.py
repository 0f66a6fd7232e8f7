"""The layout of a forecast file: its variables, its header, and what they mean."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import GRID_MAPPING, Grid
from prediff.io.readers.source import FORECAST_ATTRIBUTE
from prediff.io.series import RATE_ATTRS
from prediff.io.times import MINUTE
from prediff.io.writers.images import ImageVariable

FORMAT_VERSION = 1
DEFAULT_THRESHOLDS = (0.1, 1.0, 5.0, 10.0)
# Rates are whole multiples of this many mm/h. It is a power of two, so the file's 16-bit integers
# decode to exactly the numbers from which the probabilities were counted.
RATE_STEP = np.float32(1 / 64)
FLAG_ATTRS = {
    "comment": "Where set, no observation stands behind the forecast; treat it as unknown.",
    "flag_values": np.array([0, 1], np.int8),
    "flag_meanings": "observed unobserved",
}

RATES = ImageVariable(
    "precip_intensity", ("realization", "time"), RATE_ATTRS | {"long_name": "rain rate"}, RATE_STEP
)
PROBABILITY = ImageVariable(
    "exceedance_probability",
    ("threshold", "time"),
    {"long_name": "share of members with a rain rate at or above the threshold", "units": "1"},
)
INFLOW = ImageVariable(
    "unobserved_inflow",
    ("time",),
    {"long_name": "whether the rain here may come from outside radar coverage"} | FLAG_ATTRS,
    dtype="i1",
)


def forecast_header(
    grid: Grid,
    start: np.datetime64,
    step: np.timedelta64,
    members: int,
    leads: int,
    thresholds: np.ndarray,
) -> xr.Dataset:
    """The coordinates and global attributes of a forecast."""
    periods = step * np.arange(1, leads + 1)
    numbers = np.arange(members, dtype=np.int32)
    coords = {
        "realization": ("realization", numbers, {"standard_name": "realization", "units": "1"}),
        "time": ("time", start + periods, {"standard_name": "time"}),
        "forecast_reference_time": ((), start, {"standard_name": "forecast_reference_time"}),
        "forecast_period": ("time", periods, {"standard_name": "forecast_period"}),
        **grid.coords,
    }
    if len(thresholds):
        coords["threshold"] = ("threshold", thresholds, RATE_ATTRS)
    header = xr.Dataset(coords=coords, attrs=file_attrs("Ensemble precipitation nowcast"))
    if grid.mapping.get("grid_mapping_name") == "polar_stereographic":
        # pysteps keeps this projection under this name.
        header["polar_stereographic"] = header[GRID_MAPPING].variable.copy()
        header["polar_stereographic"].attrs.setdefault("false_easting", 0.0)
        header["polar_stereographic"].attrs.setdefault("false_northing", 0.0)
    return header.assign_attrs(step_minutes=step / MINUTE)


def file_attrs(title: str) -> dict[str, str | int]:
    """The global attributes of every NetCDF file and Zarr store that prediff writes."""
    release = version("prediff")
    return {
        "Conventions": "CF-1.9",
        "title": title,
        "history": f"Made by prediff {release}",
        "prediff_version": release,
        FORECAST_ATTRIBUTE: FORMAT_VERSION,
    }


def lead_minutes(forecast: xr.Dataset) -> np.ndarray:
    """The minutes from the start to each lead."""
    return np.atleast_1d(forecast["forecast_period"].values / MINUTE)


def step_minutes(forecast: xr.Dataset) -> np.ndarray:
    """The minutes for which each lead's rate counts in a total: those since the lead before.

    A forecast may have been cut in time, so its first lead need not be its step.
    """
    leads = lead_minutes(forecast)
    gaps = np.diff(leads)
    if not len(leads) or (gaps <= 0).any():
        raise InputError("the forecast must have at least one lead, and its leads in order")
    first = gaps[0] if len(gaps) else forecast.attrs.get("step_minutes", leads[0])
    return np.array([min(first, leads[0]), *gaps])


def whole_axes(forecast: xr.Dataset) -> xr.Dataset:
    """A forecast with its axes in order, also where a single member or lead was selected."""
    if RATES.name not in getattr(forecast, "data_vars", ()):
        raise InputError("expected a forecast, as from `open_forecast` or a model's `forecast`")
    if "time" not in forecast.dims:
        periods = forecast["forecast_period"].variable.set_dims("time")
        forecast = forecast.expand_dims("time").assign_coords(forecast_period=periods)
    if "realization" not in forecast.dims:
        forecast = forecast.drop_vars("realization").assign(
            {RATES.name: forecast[RATES.name].expand_dims("realization")}
        )
    return forecast.transpose("realization", ..., "time", "y", "x")


def checked_levels(values: Sequence[float], name: str) -> np.ndarray:
    """Thresholds or amounts, sorted and each once."""
    levels = np.unique(np.asarray(values, np.float64))
    if not (np.isfinite(levels) & (levels > 0)).all():
        raise InputError(f"{name} must be above 0, not {list(values)}")
    return levels

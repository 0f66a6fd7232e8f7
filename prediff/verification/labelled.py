"""Scores xarray objects, matched by their times, pixels and units."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.subgrid import on_pixels_of
from prediff.io.series import series_in_memory
from prediff.io.times import JITTER, time_step
from prediff.io.units import MARSHALL_PALMER, Units, parse_units, to_rate
from prediff.verification.comparison import Statistics
from prediff.verification.metric import EnsembleMetric, Scores, all_scores

FRAME_DIMS = ("time", "y", "x")
MM_PER_HOUR = Units("rate")


def verify(
    forecast: xr.Dataset | xr.DataArray,
    observed: xr.Dataset | xr.DataArray,
    scores: Scores | None = None,
    *,
    by_lead: bool = False,
    zr: tuple[float, float] = MARSHALL_PALMER,
) -> Statistics:
    """Score a forecast against the observed frames at its times.

    Rates, amounts and dBZ are converted to mm/h by their `units` attribute. An array without
    one is taken to be in mm/h, and other quantities are compared as they are.

    Args:
        forecast: A forecast, or an array ([realization,] time, y, x).
        observed: Frames (time, y, x) that include the forecast's times and pixels.
        scores: As for `EnsembleMetric`; by default `all_scores()`.
        by_lead: Give each score the lead as first axis.
        zr: The a and b of Z = a R^b, for dBZ.

    Returns:
        NumPy arrays by the name of the score, NaN where undefined.

    Example:
        `verify(model.forecast(radar[:4]), radar)["crps"]`
    """
    members, frames = members_of(forecast), frames_of(observed)
    _check_units(members, frames)
    truth = on_pixels_of(frames, members)
    if truth is None:
        raise InputError("the observations lack pixels of the forecast; are they on its grid?")
    found = matching_times(members["time"].values, frames["time"].values)
    if len(absent := members["time"].values[found < 0]):
        raise InputError(f"the observations lack times of the forecast, such as {absent[0]}")
    metric = EnsembleMetric(scores or all_scores(), *members.shape[:2], sync_on_compute=False)
    metric.update(
        members if _units(members) == MM_PER_HOUR else rates(members, members["time"], zr),
        rates(truth.isel(time=found), frames["time"], zr),
    )
    return metric.by_lead() if by_lead else metric.compute()


def members_of(forecast: Any) -> xr.DataArray:
    """A forecast's rain as (realization, time, y, x), still unread."""
    rain = forecast.get("precip_intensity") if isinstance(forecast, xr.Dataset) else forecast
    if not isinstance(rain, xr.DataArray):
        raise InputError(
            "the forecast must be an xarray Dataset with precip_intensity, as from "
            f"open_forecast, or a DataArray; this {type(forecast).__name__} is neither"
        )
    if set(rain.dims) - {"realization"} != set(FRAME_DIMS):
        raise InputError(f"the forecast has dimensions {rain.dims}, not [realization,] time, y, x")
    rain = rain if "realization" in rain.dims else rain.expand_dims("realization")
    return rain.transpose("realization", *FRAME_DIMS)


def frames_of(observed: Any) -> xr.DataArray:
    """Observations as (time, y, x), with each time once."""
    if isinstance(observed, xr.DataArray) and set(observed.dims) == set(FRAME_DIMS):
        if not observed.get_index("time").is_unique:
            raise InputError("the observations have two frames for one time")
        return observed.transpose(*FRAME_DIMS)
    if not isinstance(observed, xr.DataArray | xr.Dataset):
        raise InputError(
            "the observations must be an xarray object, as from open_radar, "
            f"not {type(observed).__name__}"
        )
    series = series_in_memory(observed, "the observations")
    return series.to_array(range(len(series.times)))


def matching_times(wanted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """For each wanted time, the index of the nearest observed one within half a step, or -1."""
    if wanted.dtype.kind != "M" or observed.dtype.kind != "M" or not len(observed):
        return pd.Index(observed).get_indexer(wanted)
    steps = [time_step(np.sort(times)) for times in (wanted, observed) if len(times) > 1]
    distance = np.abs(wanted[:, None] - observed)
    near = distance.min(1) < (min(steps) / 2 if steps else JITTER)
    return np.where(near, distance.argmin(1), -1)


def rates(
    field: xr.DataArray, times: xr.DataArray, zr: tuple[float, float] = MARSHALL_PALMER
) -> np.ndarray:
    """The values in mm/h if their units are those of rain. Amounts fell in one step of `times`."""
    if (units := _units(field)) is None:
        return field.values
    hours = 1.0
    if units.kind == "amount":
        if times.size < 2 or times.dtype.kind != "M":
            raise InputError(f"amounts in {field.attrs['units']} need two times to give a rate")
        hours = time_step(np.sort(times.values)) / np.timedelta64(1, "h")
    return to_rate(field.values, units, hours, zr)[0]


def _units(field: xr.DataArray) -> Units | None:
    return parse_units(str(field.attrs.get("units", "")))


def _check_units(forecast: xr.DataArray, observed: xr.DataArray) -> None:
    ours, theirs = stated = [str(field.attrs.get("units", "")) for field in (forecast, observed)]
    parsed = [parse_units(text) for text in stated if text]
    convertible = None not in parsed if all(stated) else parsed in ([None], [MM_PER_HOUR])
    if ours != theirs and not convertible:
        raise InputError(
            f"the forecast's units are {ours or 'not stated'} and the observations' "
            f"{theirs or 'not stated'}; set attrs['units'] of both to mm/h, mm, dBZ or the like"
        )

"""Past and forecast rain over time at points and in catchments, for runoff models."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.geometry.lagrangian import CLUTTER_RATE
from prediff.io.destination import KIND_ATTRIBUTE, check_output
from prediff.io.outages import OutageFinder
from prediff.io.schema import file_attrs, lead_minutes, step_minutes
from prediff.io.series import RATE_ATTRS, Series, series_in_memory
from prediff.io.tables import write_csv
from prediff.io.times import JITTER, MINUTE, time_step
from prediff.io.writers.netcdf import as_os_error
from prediff.products.places import PlacePixels, Places, place_rain

MAX_ROWS = 20_000_000
_DEPTH = {"standard_name": "lwe_thickness_of_precipitation_amount", "units": "mm"}
VALUES = {
    "rate_mm_h": RATE_ATTRS | {"long_name": "mean rain rate"},
    "total_mm": _DEPTH | {"long_name": "rain since the start of the forecast"},
    "covered_share": {"long_name": "share of the place that the radar covers", "units": "1"},
    "unobserved_share": {"long_name": "share of the covered part that is inflow", "units": "1"},
    "depth_mm": _DEPTH | {"long_name": "rain in the step that ends at this time"},
    "total_unobserved_share": {"long_name": "share that has been inflow so far", "units": "1"},
}


def place_series(
    forecast: xr.Dataset | None, places: Places, observed: xr.DataArray | Series | None = None
) -> pd.DataFrame:
    """A row for each place, member and time, with the rain averaged over the place.

    Args:
        forecast: A forecast or scenario; None for observed rain alone.
        places: A file of places, or a mapping from names to points (x, y) or other regions.
        observed: Radar on the forecast's grid, as from `open_radar`. Its frames up to the start
            come before each member's forecast, and a missing frame or an outage gives a row of NaN.

    Returns:
        `place`, `member`, `time`, `lead_minutes`, `rate_mm_h`, `total_mm` since the start,
        `covered_share`, `unobserved_share`, `depth_mm` in the step that ends at `time`,
        `total_unobserved_share`, `issue_time` and `source`, which is "observed" or "forecast".

    Example:
        `prediff.place_series(forecast, {"gauge": (30_000, 40_000)}, observed=radar)`
    """
    if isinstance(observed, xr.DataArray | xr.Dataset):
        observed = series_in_memory(observed, "the observed radar")
    if forecast is None:
        if observed is None:
            raise InputError("give a forecast, observed radar or both")
        end = observed.times[-1]
        rain = _observed_rain(observed, PlacePixels(places, observed.grid), end, None)
        rain["total_mm"] = rain["depth_mm"].cumsum("time", skipna=False)
        return _table(rain.expand_dims(realization=[0]), end)
    start: Any = forecast["forecast_reference_time"].values[()]
    pixels = PlacePixels(places, Grid.of(forecast))
    rain = place_rain(forecast, pixels).drop_vars("wettest_mm")
    if observed is not None:
        name = observed.newest.name
        if not observed.grid.matches(pixels.grid):
            raise InputError(f"{name}: is not on the forecast's grid")
        if observed.times[0] > start + JITTER:
            raise InputError(f"{name}: has no frame up to the start, {str(start)[:16]} UTC")
        step = step_minutes(forecast)[0]
        if lead_minutes(forecast)[0] > step:
            raise InputError("a forecast without its first leads does not join on to the radar")
        past = _observed_rain(observed, pixels, start, np.timedelta64(round(60 * step), "s"))
        past = past.expand_dims(realization=rain["realization"].values)
        rain = xr.concat([past, rain], "time", join="exact")
    return _table(rain, start)


def write_series(
    series: pd.DataFrame, path: str | PathLike[str], *, wide: bool = False, overwrite: bool = False
) -> None:
    """Write a table of `place_series` as CSV, or as NetCDF if the name does not end in .csv.

    A `wide` CSV has a row for each time, and each place's and member's `depth_mm` in a column.
    """
    path = Path(path)
    check_output(path, "series", overwrite=overwrite)
    if path.suffix.lower() == ".csv":
        write_csv(_wide(series) if wide else series, path)
    else:
        with atomic_write(path) as temporary, as_os_error():
            _dataset(series).to_netcdf(temporary, engine="netcdf4")


def _observed_rain(
    radar: Series, pixels: PlacePixels, end: np.datetime64, step: np.timedelta64 | None
) -> xr.Dataset:
    """By (time, place), up to `end`. A frame counts for the time since the one before."""
    past = radar.times <= end + JITTER
    times = radar.times[past].clip(max=end)
    periods = [radar.period_at(at) for at in range(len(times))]
    if radar.units.kind != "amount" and len(set(periods)) == 1:  # A rate's is only its scan's.
        periods = [None] * len(times)
    step = time_step(times) if len(times) > 1 else periods[0] or step
    if step is None:
        raise InputError(
            f"{radar.newest.name}: only one frame, so the time that it stands for is unknown"
        )
    if (end - times[0]) / step * len(pixels.places) > MAX_ROWS:
        raise InputError(f"the radar since {times[0]} gives too long a series; give --start")
    radar.read_checked(range(len(times))[-3:])
    # Where frames are missing, the axis goes on in steps. An amount may span several.
    axis = [times[0]]
    for time, period in [*zip(times[1:], periods[1:], strict=True), (end, None)]:
        missing = round((time - max(period or step, step) - axis[-1]) / step)
        axis += [axis[-1] + step * n for n in range(1, missing + 1)]
        axis += [time] if time > axis[-1] else []
    first = periods[0] if periods[0] and radar.overlap(range(len(times))[:2]) is None else step
    minutes = np.diff(axis, prepend=axis[0] - first) / MINUTE
    rates, covered = np.full((2, len(axis), len(pixels.places)), [[[np.nan]], [[0]]])
    outages, waits = OutageFinder(radar.grid), np.diff(times, prepend=times[0]) / MINUTE
    for position, row in enumerate(np.searchsorted(axis, times)):
        frame = radar.read([position])[0][0]
        frame[outages.mask(frame, waits[position]) | (frame > CLUTTER_RATE)] = np.nan
        rain = pixels.read(partial(_cut, frame))
        known = np.isfinite(rain)
        rates[row], covered[row] = pixels.mean(rain, known), pixels.covered_share(known)
    values = {
        "rate_mm_h": rates,
        "total_mm": np.full_like(rates, np.nan),
        "depth_mm": rates * minutes[:, None] / 60,
        "covered_share": covered,
        "unobserved_share": rates * 0,
        "total_unobserved_share": rates * 0,
    }
    coords = {"time": np.array(axis), "place": np.array([str(n) for n in pixels.places], object)}
    return xr.Dataset({name: (("time", "place"), each) for name, each in values.items()}, coords)


def _cut(frame: np.ndarray, region: Region) -> np.ndarray:
    return frame[region]


def _table(rain: xr.Dataset, start: np.datetime64) -> pd.DataFrame:
    if rain["rate_mm_h"].size > MAX_ROWS:
        raise InputError(f"the series is over the limit of {MAX_ROWS:,} rows; give fewer places")
    table = (
        rain[list(VALUES)].rename(realization="member").to_dataframe(["place", "member", "time"])
    )
    table = table.reset_index()
    table.insert(3, "lead_minutes", (table["time"] - start) / MINUTE)
    source = np.where(table["lead_minutes"] > 0, "forecast", "observed")
    return table.assign(issue_time=start, source=source)


def _axes(series: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The places, the members, and the rows of one member in one place."""
    places, members = (np.asarray(series[name].unique()) for name in ("place", "member"))
    return places, members, series.drop_duplicates("time").reset_index(drop=True)


def _wide(series: pd.DataFrame) -> pd.DataFrame:
    places, members, times = _axes(series)
    names = [
        f"{place} member {member}" if len(members) > 1 else place
        for place in places
        for member in members
    ]
    depths = pd.DataFrame(series["depth_mm"].to_numpy().reshape(len(names), -1).T, columns=names)
    return pd.concat([times[["time", "issue_time", "source"]], depths], axis=1)


def _dataset(series: pd.DataFrame) -> xr.Dataset:
    places, members, times = _axes(series)
    start, shape = times["issue_time"].to_numpy()[0], (len(places), len(members), len(times))
    dims = "place", "realization", "time"
    packed = {"zlib": True, "complevel": 1, "dtype": "f4"}
    seconds = {"units": f"seconds since {str(start)[:19]}", "dtype": "f8", "_FillValue": None}
    flags = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "observed forecast"}
    return xr.Dataset(
        {
            name: (dims, series[name].to_numpy().reshape(shape), attrs, packed)
            for name, attrs in VALUES.items()
        }
        | {
            "is_forecast": (
                "time",
                (times["source"] == "forecast").to_numpy(np.int8),
                {"long_name": "whether the rain at this time is forecast"} | flags,
            )
        },
        {
            "place": ("place", places.astype(object), {"long_name": "name of the place"}),
            "realization": (
                "realization",
                members.astype("i4"),
                {"standard_name": "realization", "units": "1"},
            ),
            "time": ("time", times["time"].to_numpy(), {"standard_name": "time"}, seconds),
            "forecast_reference_time": (
                (),
                start,
                {"standard_name": "forecast_reference_time"},
                seconds,
            ),
        },
        file_attrs("Rain at points and in catchments") | {KIND_ATTRIBUTE: "series"},
    )

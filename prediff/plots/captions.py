"""The words on pictures: headlines, clock times and credits."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import xarray as xr

from prediff.errors import InputError

LEGEND = "Grey: no radar. Hatched: unknown, as rain there comes from outside coverage."


def clock(time: np.ndarray | np.datetime64, timezone: str = "UTC", layout: str = "%H:%M") -> str:
    """A UTC time as the clock in a time zone shows it, in a `strftime` layout."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"{timezone}: not a time zone such as Europe/Amsterdam") from error
    return pd.Timestamp(np.asarray(time)[()], tz="UTC").tz_convert(zone).strftime(layout)


def minutes_after_start(forecast: xr.Dataset, times: np.ndarray) -> np.ndarray:
    """Times as minutes after the forecast's start; those before it are negative."""
    return (times - forecast["forecast_reference_time"].values) / np.timedelta64(1, "m")


def moment(forecast: xr.Dataset, time: np.ndarray, timezone: str = "UTC") -> str:
    """Such as "04:15 UTC (+30 min)"."""
    minutes = minutes_after_start(forecast, time)
    lead = f"{minutes:+g} min" if minutes else "start"
    return f"{clock(time, timezone, '%H:%M %Z')} ({lead})"


def headline(forecast: xr.Dataset, title: str = "", timezone: str = "UTC") -> str:
    """Such as "Nowcast, from 2010-08-26 03:45 UTC". A scenario says so, whatever its title."""
    start = clock(forecast["forecast_reference_time"].values, timezone, "%Y-%m-%d %H:%M %Z")
    if "guidance" in forecast.attrs:
        title = f"{title}: a scenario (not a forecast)" if title else "Scenario (not a forecast)"
    return f"{title or 'Nowcast'}, from {start}"

"""The frames that a forecast from a feed starts from."""

from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.io.readers.files import Paths
from prediff.io.series import open_radar


def open_context(
    inputs: Paths, frames: int, max_age: float | None = None, **options: Any
) -> xr.DataArray:
    """The latest `frames` frames, of which the newest is at most `max_age` minutes old."""
    # One frame more than the context shows the true step when frames are missing.
    radar = open_radar(inputs, last=frames + 1, **options)
    start = radar["time"].values[-1]
    age = (np.datetime64("now") - start) / np.timedelta64(1, "m")
    if max_age is not None and not age <= max_age:
        raise InputError(
            f"{radar.encoding['source']}: the newest frame, at {str(start)[:16]} UTC, is "
            f"{age:,.0f} minutes old, which is over --max-age {max_age:g}"
        )
    return radar

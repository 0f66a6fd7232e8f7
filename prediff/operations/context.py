"""The frames that a forecast from a feed starts from."""

from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.io.outages import LONGEST_OUTAGE_MINUTES, is_blank, lasting_outage
from prediff.io.readers.files import Paths
from prediff.io.series import open_radar, open_series
from prediff.io.times import MINUTE, time_step
from prediff.nowcast.reading import outage_error


def open_context(
    inputs: Paths, frames: int, max_age: float | None = None, **options: Any
) -> xr.DataArray:
    """The latest `frames` frames, of which the newest is at most `max_age` minutes old.

    If they are blank, older ones are read too, to tell a dry sky from an outage that lasts.
    """
    # One frame more than the context shows the true step when frames are missing.
    radar = open_radar(inputs, last=frames + 1, **options)
    start = radar["time"].values[-1]
    age = (np.datetime64("now") - start) / MINUTE
    if max_age is not None and not age <= max_age:
        raise InputError(
            f"{radar.encoding['source']}: the newest frame, at {str(start)[:16]} UTC, is "
            f"{age:,.0f} minutes old, which is over --max-age {max_age:g}"
        )
    since = None
    if len(radar) > 1 and is_blank(radar.values[-1], Grid.of(radar)):
        count = int(LONGEST_OUTAGE_MINUTES * MINUTE / time_step(radar["time"].values)) + 1
        with suppress(InputError):  # Older files may be of another grid or product.
            since = lasting_outage(open_series(inputs, last=count, **options))
    if since is not None:
        raise outage_error(radar.encoding["source"], since, start)
    return radar

"""From a radar array to the checked, evenly spaced frames that a forecaster is given."""

import logging

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.lagrangian import CLUTTER_RATE, despeckle
from prediff.io.readers.cf import scan_dataset
from prediff.io.series import Series, Time
from prediff.nowcast.inputs import NowcastInput

logger = logging.getLogger(__name__)


def read_input(
    radar: xr.DataArray | xr.Dataset, frames: int, at: Time | None = None, units: str | None = None
) -> NowcastInput:
    """The last `frames` steps up to `at`. Nothing later is read."""
    if not isinstance(radar, xr.DataArray | xr.Dataset):
        raise InputError(
            f"radar must be an xarray object, as from open_radar, not {type(radar).__name__}"
        )
    name = radar.encoding.get("source", "the radar array")
    dataset = radar if isinstance(radar, xr.Dataset) else radar.to_dataset(name="radar")
    series = Series([scan_dataset(dataset, None, name)], at=at, units=units)
    start, step = series.times[-1], _step(series, frames)

    steps_back = (start - series.times) / step
    ages = np.rint(steps_back).astype(int)
    positions = np.flatnonzero((ages < frames) & (np.abs(steps_back - ages) < 0.25))
    rates, invalid = series.read(positions.tolist())
    rates = rates[(slice(None), *series.grid.north_up)]
    context = np.full((frames, *series.grid.shape), np.nan, np.float32)
    for age, frame in zip(ages[positions], rates, strict=True):
        context[-1 - age] = despeckle(frame)
    invalid += int(np.count_nonzero(rates > CLUTTER_RATE)) + radar.attrs.get("invalid_pixels", 0)
    inputs = NowcastInput(name, context, np.isfinite(rates[-1]), series.grid, start, step, invalid)

    missing = inputs.missing_times
    if start in missing:
        raise InputError(f"{name}: the newest frame, at {start}, has no valid pixels")
    if len(missing) == frames - 1:
        raise InputError(
            f"{name}: no frame with data in the {frames - 1} steps before {start}, "
            "so the rain's motion is unknown"
        )
    if missing:
        logger.warning(
            "no radar at %s; forecasting from the other frames", ", ".join(map(str, missing))
        )
    if invalid:
        logger.warning("%d pixels hold impossible values and were ignored", invalid)
    return inputs


def _step(series: Series, frames: int) -> np.timedelta64:
    """The shortest recent time between frames, since longer ones are gaps."""
    gaps = np.diff(series.times[-frames - 1 :])
    return np.median(gaps[gaps < 1.3 * gaps.min()]) if len(gaps) else series.step

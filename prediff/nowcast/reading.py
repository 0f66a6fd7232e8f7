"""From a radar array to the checked, evenly spaced frames that a forecaster is given."""

import logging

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.geometry.lagrangian import CLUTTER_RATE, despeckle
from prediff.io.outages import find_outages, is_blank, lasting_outage
from prediff.io.series import series_in_memory
from prediff.io.times import MINUTE, Time, steps_between, time_step
from prediff.nowcast.inputs import NowcastInput

logger = logging.getLogger(__name__)
# A benchmark's frames carry this attribute, since its protocol scores every window as it is.
AS_GIVEN = "zeros_are_dry"


def read_input(
    radar: xr.DataArray | xr.Dataset, frames: int, at: Time | None = None, units: str | None = None
) -> NowcastInput:
    """The last `frames` steps up to `at`. Nothing later is read.

    Args:
        radar: Frames with a time coordinate, as `open_radar` gives them.
        frames: How many the forecaster takes. Those that are absent are all NaN.
        at: The time (UTC) of the last frame to use; by default the newest.
        units: The units of `radar`, if it states none.
    """
    if not isinstance(radar, xr.DataArray | xr.Dataset):
        raise InputError(
            f"radar must be an xarray object, as from open_radar, not {type(radar).__name__}"
        )
    series = series_in_memory(radar, "the radar array", at, units=units)
    name, grid, start = series.newest.name, series.grid, series.times[-1]
    # One frame more than the context shows the true step when frames are absent.
    recent = series.times[-frames - 1 :]
    step = time_step(recent) if len(recent) > 1 else series.step
    ages = np.append(0, steps_between(recent)[::-1].cumsum())[::-1]
    ages = ages[ages < frames]
    positions = range(len(series.times))[-len(ages) :]
    if (period := series.overlap(positions)) is not None:
        raise InputError(
            f"{name}: totals over {period / MINUTE:g} min overlap, since they come every "
            f"{step / MINUTE:g} min; give rates, or the amount of each step"
        )

    rates, invalid = series.read_checked(positions)
    rates = rates[(slice(None), *grid.north_up)]
    context = np.full((frames, *grid.shape), np.nan, np.float32)
    for age, frame in zip(ages, rates, strict=True):
        context[-1 - age] = despeckle(frame)
    invalid += int(np.count_nonzero(rates > CLUTTER_RATE)) + radar.attrs.get("invalid_pixels", 0)
    coverage = np.isfinite(rates[-1])
    if not radar.attrs.get(AS_GIVEN):
        if is_blank(rates[-1], grid) and (since := lasting_outage(series)) is not None:
            raise outage_error(name, since, start)
        coverage &= ~_drop_outages(context, grid, start, step, name)
    inputs = NowcastInput(name, context, coverage, grid, start, step, invalid)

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


def outage_error(name: str, since: np.datetime64, start: np.datetime64) -> InputError:
    """The refusal to forecast from frames that an outage has left blank from `since` on."""
    if since == start:
        return InputError(
            f"{name}: widespread rain vanishes in the newest frame, at {start}, so that frame is "
            "an outage; wait for the next one, or start earlier with --at"
        )
    return InputError(
        f"{name}: widespread rain vanished in one step at {since}, and no echo has come since, so "
        f"the radar is out; if the sky is really dry, give --start {since}"
    )


def _drop_outages(
    context: np.ndarray, grid: Grid, start: np.datetime64, step: np.timedelta64, name: str
) -> np.ndarray:
    """Make the zeros of outages NaN, and return where the newest frame has them."""
    outages = find_outages(context, grid, float(step / MINUTE))
    times = start - step * np.arange(len(context))[::-1]
    whole = np.array([outage.all() for outage in outages])
    if whole[-1]:
        first = np.flatnonzero(whole[1:] > whole[:-1])[-1] + 1
        if not whole[-2] or sum(not is_blank(frame, grid) for frame in context[:first]) > 1:
            raise outage_error(name, times[first], start)
        # Rain in a single frame may have been a false echo.
        outages[first:] = False
        logger.warning("all rain vanished at %s; check that the radar is working", times[first])
    for time, frame, outage in zip(times, context, outages, strict=True):
        if outage.any():
            frame[outage] = np.nan
            area = np.count_nonzero(outage) * grid.pixel_km**2
            logger.warning("rain vanishes at %s; %.0f km² count as an outage", time, area)
    return outages[-1]

"""The times of radar frames: their step, their gaps, and times as users give them."""

from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pandas as pd

from prediff.errors import InputError

Time = str | datetime | date | np.datetime64
SECOND, MINUTE = np.timedelta64(1, "s"), np.timedelta64(60, "s")
JITTER = 30 * SECOND  # Producers stamp frames less than this off the step.
# Volume scans come 4 to 7 minutes apart, so only a longer wait than that means an absent frame.
GAP_RATIO = 1.8
SLOWEST_STEP_SECONDS = 15 * 60
_FIRST_TIME, _LAST_TIME = np.datetime64("1700-01-01", "s"), np.datetime64("2260-01-01", "s")


def time_step(times: np.ndarray) -> np.timedelta64:
    """The time between frames that have none absent between them, in whole or half minutes.

    Example:
        Frames at 12:00:40, 12:02:46, 12:04:40 and 12:08:41 have a step of 2 minutes.
    """
    waits = np.diff(times) / SECOND
    seconds = waits[waits < _longest_single_step(waits)].mean()
    minutes = round(seconds / 60)
    if not minutes or abs(seconds - 60 * minutes) > 20:
        return max(round(seconds / 30), 1) * 30 * SECOND
    return minutes * MINUTE


def steps_between(times: np.ndarray) -> np.ndarray:
    """How many steps each frame is after the one before: 1, or more across a gap."""
    waits = np.diff(times) / SECOND
    steps = waits / (time_step(times) / SECOND)
    across_gap = steps.round().clip(2).astype(int)
    return np.where(waits < _longest_single_step(waits), 1, across_gap)


def changes_of_step(times: np.ndarray) -> np.ndarray:
    """Whether each wait between frames is a gap, or the first of another step."""
    waits = np.diff(times) / SECOND
    padded = np.pad(waits, 2, constant_values=np.nan)
    earlier, before, after = padded[:-4], padded[1:-3], padded[3:-1]
    # Long waits in a row are a slower step, unless no radar is that slow.
    sparse = waits >= max(_longest_single_step(waits), SLOWEST_STEP_SECONDS + 1)
    switch = (earlier == before) & (waits == after) & (np.abs(waits / before - 1) > 0.2)
    return sparse | switch | (waits >= GAP_RATIO * np.fmin(before, after))


def round_stamps(stamps: np.ndarray) -> np.ndarray:
    """To the nearest half minute."""
    return ((stamps.astype("datetime64[s]").astype(int) + 15) // 30 * 30).astype("datetime64[s]")


def steady_times(stamps: np.ndarray) -> np.ndarray:
    """Sorted stamps, moved onto the step where they wander from it by seconds."""
    rounded = round_stamps(stamps)
    if len(stamps) < 2:
        return rounded
    step = time_step(stamps)
    if step < 2 * MINUTE or not (np.diff(rounded) % step).any():
        return rounded

    def off_step(anchor: np.ndarray) -> np.ndarray:
        return (stamps - anchor + step // 2) % step - step // 2

    off = off_step(round_stamps(stamps[-1] + np.median(off_step(stamps[-1]))))
    steady = np.where(np.abs(off) < JITTER, stamps - off, rounded)
    return steady if np.diff(steady).all() else rounded


def stamped_at(stamps: np.ndarray, time: np.datetime64) -> int | None:
    """The index of the frame that a user means by `time`: 12:06 means 12:05:52 or 12:06:40."""
    distance = np.abs(stamps - time)
    near = np.flatnonzero((distance < JITTER) | (stamps.astype("datetime64[m]") == time))
    return int(near[distance[near].argmin()]) if len(near) else None


def parse_time(time: Time, option: str = "--at") -> np.datetime64:
    """An ISO time, which is in UTC unless it names its zone."""
    try:
        stamp = pd.to_datetime(time, utc=True, format="ISO8601")
        if not pd.isna(stamp):
            return np.datetime64(stamp.tz_localize(None), "s")
    except ValueError:
        pass
    raise InputError(f"{option} {time}: not an ISO time such as 2025-03-09T15:10")


@lru_cache(16)
def parse_span(start: Time | None, end: Time | None) -> tuple[np.datetime64, np.datetime64]:
    """The first and last stamp that lie from `start` to `end`. A date is the whole day."""
    first = _FIRST_TIME if start is None else parse_time(start, "--start") - JITTER // 2
    last = _LAST_TIME
    if end is not None:
        whole_day = len(str(end)) <= len("2025-03-09")
        last = np.add(parse_time(end, "--end"), (24 * 60 if whole_day else 1) * MINUTE)
        last -= JITTER // 2 + SECOND if whole_day else SECOND
    if first > last:
        raise InputError(f"--start {start} is after --end {end}")
    return first, last


def _longest_single_step(waits: np.ndarray) -> float:
    # Not the very shortest wait, since one stray frame must not halve an archive's step.
    return GAP_RATIO * np.sort(waits)[(len(waits) - 1) // 10]

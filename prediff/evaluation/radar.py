"""The `radar` protocol: forecasts from evenly spread start times in any folder of radar files."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.data.archive import open_archive, unbroken_runs
from prediff.errors import InputError
from prediff.evaluation.task import Event, Frames, Quantity, Span, Task
from prediff.geometry.lagrangian import CLUTTER_RATE
from prediff.io.outages import find_outages
from prediff.io.readers.files import Paths, existing_paths
from prediff.io.series import Series, radar_array, series_in_memory
from prediff.io.times import MINUTE
from prediff.nowcast.forecaster import count_leads
from prediff.verification.metric import RAIN_RANGE, RAIN_THRESHOLDS

CONTEXT_FRAMES = 4
RAIN = Quantity("mm/h", RAIN_THRESHOLDS, RAIN_RANGE, floor=0.1)
Radar = Paths | xr.DataArray | xr.Dataset | Sequence[xr.DataArray | xr.Dataset]


def radar_task(
    data: Radar,
    *,
    lead: float = 60,
    starts: int = 3,
    dates: Collection[str] | None = None,
    **reading: Any,
) -> Task:
    """Cut radar into events, which are runs of frames without a gap and of at most a day.

    Args:
        data: Radar files or folders, or arrays as from `open_radar`.
        lead: Minutes ahead.
        starts: The windows in each event.
        dates: ISO dates (UTC); frames of other dates are left out.
        reading: The options of `open_radar`.
    """
    archive, named = _open(data, reading)
    events, steps, names = [], set(), Counter[str]()
    for series in archive:
        days = (series.times - series.times[0]) // np.timedelta64(1, "D")
        if dates is not None:
            days[~np.isin(np.datetime_as_string(series.times, "D"), list(dates))] = -1
        for run in unbroken_runs(series, days, CONTEXT_FRAMES + 1):
            leads = count_leads(lead, run.step_minutes)
            possible = run.positions[CONTEXT_FRAMES - 1 : -leads]
            if not possible or days[possible[0]] < 0:
                continue
            spread = np.linspace(possible[0], possible[-1], 2 * starts + 1)[1::2]
            name = Path(series.name_at(run.positions[0])).stem
            names[name] += 1
            name += f"~{names[name]}" if names[name] > 1 else ""
            chosen = np.unique(spread.round().astype(int)).tolist()
            spans = [_span(name, series, start, leads, named) for start in chosen]
            source = run.producer.partition(" via ")[0] or "unnamed"
            events.append(Event(name, spans, partial(_read, series, leads), {"source": source}))
            steps.add(run.step_minutes)
    if not events:
        raise InputError(
            f"{next(iter(named), 'the radar array')}: no {CONTEXT_FRAMES} frames in a row with "
            f"{lead:g} more minutes after them" + " on the given dates" * (dates is not None)
        )
    protocol = {
        "name": "radar",
        "context_frames": CONTEXT_FRAMES,
        "lead": float(lead),
        "starts": starts,
    }
    slots = [max(steps) * count for count in range(1, count_leads(lead, max(steps)) + 1)]
    return Task(protocol, {"subset": False}, RAIN, slots, events)


def _open(data: Any, reading: dict[str, Any]) -> tuple[list[Series], dict[Path, str]]:
    """The series, and the short name of each path that the user gave."""
    arrays = [data] if isinstance(data, xr.DataArray | xr.Dataset) else data
    if isinstance(arrays, list | tuple) and any(hasattr(each, "coords") for each in arrays):
        return [series_in_memory(each, "radar", **reading) for each in arrays], {}
    paths = existing_paths(data)
    return open_archive(paths, **reading), {path: path.resolve().name for path in paths}


def _span(event: str, series: Series, start: int, leads: int, named: dict[Path, str]) -> Span:
    frames = range(start + 1 - CONTEXT_FRAMES, start + 1 + leads)
    files = dict.fromkeys(Path(series.name_at(position)) for position in frames)
    inputs = (next((named[p] for p in (f, *f.parents) if p in named), f.name) for f in files)
    stamp = np.datetime_as_string(series.times[start], "s").replace("-", "").replace(":", "")
    first, now, last = series.times[[frames[0], start, frames[-1]]]
    return Span(f"{event}_{stamp}", frames[0], first, now, last, tuple(dict.fromkeys(inputs)))


def _read(series: Series, leads: int, positions: Sequence[int]) -> Frames:
    for first in positions:
        frames = series.read(range(first, first + CONTEXT_FRAMES + leads))[0]
        # An outage is found from earlier frames alone, so this tells the context nothing.
        frames[find_outages(frames, series.grid, series.step / MINUTE)] = np.nan
        context, truth = np.split(frames, [CONTEXT_FRAMES])
        truth[truth > CLUTTER_RATE] = np.nan
        # Evenly spaced, so that every model takes the same step where scans are uneven.
        times = series.times[first + CONTEXT_FRAMES - 1] + series.step * np.arange(
            1 - CONTEXT_FRAMES, 1
        )
        yield radar_array(context.copy(), times, series.grid), truth

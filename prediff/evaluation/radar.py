"""The `radar` protocol: forecasts from evenly spread start times in any folder of radar files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.data.archive import Run, open_archive, unbroken_runs
from prediff.errors import InputError
from prediff.evaluation.task import Event, Quantity, Task
from prediff.geometry.lagrangian import CLUTTER_RATE
from prediff.io.series import radar_array
from prediff.nowcast.forecaster import count_leads
from prediff.verification.metric import RAIN_RANGE, RAIN_THRESHOLDS

CONTEXT_FRAMES = 4
RAIN = Quantity("mm/h", RAIN_THRESHOLDS, RAIN_RANGE, floor=0.1)


def radar_task(
    paths: Sequence[Path],
    *,
    lead: float = 60,
    starts: int = 3,
    units: str | None = None,
    variable: str | None = None,
) -> Task:
    """An event is a run of frames without a gap, of at most a day; each has `starts` windows."""
    events, steps, names = [], set(), Counter[str]()
    for series in open_archive(paths, units, variable):
        days = (series.times - series.times[0]) // np.timedelta64(1, "D")
        for run in unbroken_runs(series, days, CONTEXT_FRAMES + 1):
            leads = count_leads(lead, run.step_minutes)
            candidates = run.positions[CONTEXT_FRAMES - 1 : -leads]
            if not candidates:
                continue
            spread = np.linspace(candidates[0], candidates[-1], 2 * starts + 1)[1::2]
            chosen = np.unique(spread.round().astype(int)).tolist()
            name = Path(series.name_at(run.positions[0])).stem
            names[name] += 1
            name += f"~{names[name]}" if names[name] > 1 else ""
            stamps = np.datetime_as_string(series.times[chosen], "s")
            ids = [f"{name}_{stamp.replace('-', '').replace(':', '')}" for stamp in stamps]
            source = run.producer.partition(" via ")[0] or "unnamed"
            events.append(Event(name, ids, partial(_read, run, chosen, leads), {"source": source}))
            steps.add(run.step_minutes)
    if not events:
        raise InputError(
            f"{paths[0]}: no {CONTEXT_FRAMES} frames in a row with {lead:g} more minutes after them"
        )
    protocol = {
        "name": "radar",
        "context_frames": CONTEXT_FRAMES,
        "lead": float(lead),
        "starts": starts,
    }
    data = {
        "name": ", ".join(path.resolve().name for path in paths[:3]) + ", ..." * (len(paths) > 3),
        "subset": False,
    }
    slots = [max(steps) * count for count in range(1, count_leads(lead, max(steps)) + 1)]
    return Task(protocol, data, RAIN, slots, events)


def _read(run: Run, starts: list[int], leads: int) -> Iterator[tuple[xr.DataArray, np.ndarray]]:
    series = run.series
    for start in starts:
        past = range(start + 1 - CONTEXT_FRAMES, start + 1)
        truth = series.read(range(start + 1, start + 1 + leads))[0]
        truth[truth > CLUTTER_RATE] = np.nan
        yield radar_array(series.read(past)[0], series.times[past], series.grid), truth

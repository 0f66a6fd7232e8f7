"""Scores saved forecasts against the radar that has arrived so far, beside persistence."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError, NoFrames
from prediff.geometry.grid import Grid
from prediff.geometry.subgrid import on_pixels_of
from prediff.io.destination import kind_of
from prediff.io.forecast_file import open_forecast
from prediff.io.outages import find_outages
from prediff.io.readers.files import Paths, existing_paths, is_zarr
from prediff.io.readers.source import reading as reading_of
from prediff.io.series import open_between
from prediff.io.times import JITTER, MINUTE, time_step
from prediff.progress import progress_bar
from prediff.verification.labelled import frames_of, matching_times, members_of, rates
from prediff.verification.metric import EnsembleMetric, Scores, all_scores

logger = logging.getLogger(__name__)
Forecast = str | PathLike[str] | xr.Dataset


class NotObservedYet(InputError):
    """No lead of any forecast has an observed frame."""


def verify_forecasts(
    forecasts: Forecast | Iterable[Forecast],
    observed: Paths | xr.DataArray,
    scores: Scores | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score forecasts over the leads that have been observed so far, pooled.

    Radar that an outage left at zero counts as not observed.

    Args:
        forecasts: Files of `prediff nowcast`, folders of them, or forecasts in memory. All must
            have equally many members.
        observed: Radar files or folders, or frames as from `open_radar`.
        scores: As for `EnsembleMetric`; by default `all_scores()`.
        reading: The options of `open_radar`, for files.

    Returns:
        The keys of `verify`, in mm/h, and `by_lead` with the same along `lead_minutes`.
        `persistence` holds both for the frame at each forecast's start, on the same pixels; it is
        None if such a frame is missing. `forecasts` and `frames` count what was scored, and
        `pending_frames` the leads that have no radar.

    Raises:
        NotObservedYet: If there is nothing to score.

    Example:
        report = verify_forecasts("forecast.nc", "radar/")
        report["crps"] / report["persistence"]["crps"]
    """
    distinct = _distinct(forecasts)
    if not isinstance(observed, xr.DataArray | xr.Dataset):
        observed = existing_paths(observed)
    headers = [(name, *_layout(name, rain)) for name, rain in _opened(distinct)]
    if not headers:
        raise InputError("no forecasts were given")
    members, minutes = headers[0][1], np.unique(np.concatenate([each[2] for each in headers]))
    for name, size, _ in headers:
        if size != members:
            raise InputError(
                f"{name}: has {size} members and {headers[0][0]} {members}; verify them apart"
            )

    ours, still = (
        EnsembleMetric(scores or all_scores(), size, len(minutes), sync_on_compute=False)
        for size in (members, 1)
    )
    scored: list[list[int]] = []
    without_start = []
    with progress_bar("verifying") as show:
        for name, rain in _opened(distinct):
            frames = _observations(name, rain, observed, reading)
            has_start, *arrived = np.isfinite(frames).any((1, 2))
            slots = np.searchsorted(minutes, _layout(name, rain)[1])[arrived].tolist()
            latest = np.nan_to_num(frames[None, :1])
            for lead, slot in zip(np.flatnonzero(arrived), slots, strict=True):
                with reading_of(name):
                    forecast = rain[:, lead : lead + 1].values
                truth = np.where(np.isfinite(forecast).all(0), frames[1 + lead], np.nan)
                ours.update(forecast, truth, [slot])
                still.update(latest, truth, [slot])
            scored.append(slots)
            without_start += [name] if slots and not has_start else []
            show(len(scored) / len(headers))

    seen = sorted({slot for slots in scored for slot in slots})
    if not seen:
        raise NotObservedYet(f"{headers[0][0]}: the radar has no frame at any of its times yet")
    if without_start:
        logger.warning("%s: no radar at its start, so persistence is not scored", without_start[0])

    def summary(metric: EnsembleMetric) -> dict[str, Any]:
        return {**metric.compute(), "by_lead": {k: v[seen] for k, v in metric.by_lead().items()}}

    frame_count = sum(map(len, scored))
    return summary(ours) | {
        "persistence": None if without_start else summary(still),
        "lead_minutes": minutes[seen],
        "members": members,
        "forecasts": sum(map(bool, scored)),
        "frames": frame_count,
        "pending_frames": sum(len(each[2]) for each in headers) - frame_count,
    }


def rows_by_lead(report: dict[str, Any]) -> list[dict[str, Any]]:
    """A report of `verify_forecasts` as rows: `lead_minutes`, `model` and each one-number score.

    `model` is "forecast" or "persistence".

    Example:
        `pandas.DataFrame(rows_by_lead(verify_forecasts("forecast.nc", "radar/")))`
    """
    return [
        {"lead_minutes": float(minutes), "model": model}
        | {key: values[lead].item() for key, values in part["by_lead"].items() if values.ndim == 1}
        for lead, minutes in enumerate(report["lead_minutes"])
        for model, part in (("forecast", report), ("persistence", report["persistence"]))
        if part
    ]


def _distinct(forecasts: Any) -> list[Forecast]:
    """Each forecast once, with a folder standing for the forecasts in it."""
    single = isinstance(forecasts, str | xr.Dataset | xr.DataArray)
    found: dict[object, Forecast] = {}
    for each in [forecasts] if single or not isinstance(forecasts, Iterable) else forecasts:
        if isinstance(each, xr.Dataset):
            found[id(each)] = each
            continue
        if not isinstance(each, str | PathLike):
            raise InputError(f"a forecast must be a file or a Dataset, not {type(each).__name__}")
        files = existing_paths(each)
        if files[0].is_dir() and not is_zarr(files[0]):
            files = [path for path in sorted(files[0].iterdir()) if kind_of(path) == "forecast"]
            if not files:
                raise InputError(f"{each}: holds no file of prediff nowcast")
        found |= {path.resolve(): path for path in files}
    return list(found.values())


def _opened(forecasts: Iterable[Forecast]) -> Iterator[tuple[str, xr.DataArray]]:
    """One file is open at a time."""
    for forecast in forecasts:
        name = "the forecast" if isinstance(forecast, xr.Dataset) else str(forecast)
        with (
            nullcontext(forecast) if isinstance(forecast, xr.Dataset) else open_forecast(name) as f
        ):
            yield name, members_of(f)


def _layout(name: str, rain: xr.DataArray) -> tuple[int, np.ndarray]:
    """The number of members, and the leads in minutes."""
    if "forecast_reference_time" not in rain.coords:
        raise InputError(f"{name}: has no start time (forecast_reference_time)")
    return len(rain), (_seconds(rain["time"]) - _start(rain)) / MINUTE


def _start(rain: xr.DataArray) -> np.datetime64:
    return _seconds(rain["forecast_reference_time"])[()]


def _seconds(times: xr.DataArray) -> Any:
    return times.values.astype("datetime64[s]")


def _observations(
    name: str, rain: xr.DataArray, observed: Any, reading: dict[str, Any]
) -> np.ndarray:
    """The radar (1 + lead, y, x) at a forecast's start and leads, in mm/h; NaN where unknown."""
    times = np.array([_start(rain), *_seconds(rain["time"])])
    step, seen = time_step(times), np.full((len(times), *rain.shape[-2:]), np.nan, np.float32)
    if isinstance(observed, list):
        first, end = times[0] - step // 2 + JITTER, times[-1] + step // 2 - JITTER
        between = partial(open_between, observed, first, end, **reading)
        try:
            observed = between(len(times) + 1)
            if len(observed) > len(times):  # The radar's step is finer than the forecast's.
                observed = between(int((end - first) / MINUTE) + 2)
        except NoFrames:
            return seen
    frames = frames_of(observed)
    found = matching_times(times, frames["time"].values)
    wanted = on_pixels_of(frames.isel(time=found[found >= 0]), rain)
    if wanted is None:
        radar = frames.encoding.get("source", "the radar")
        raise InputError(f"{name}: is not on the grid of {radar}")
    seen[found >= 0] = rates(wanted, frames["time"])
    seen[find_outages(seen, Grid.of(rain), step / MINUTE)] = np.nan
    return seen

"""The published `sevir` and `sevir-lr` protocols."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.data.sevir import vil
from prediff.data.sevir.archive import LAYOUTS, Layout, SevirArchive, south_up_grid
from prediff.data.sevir.catalog import SplitName
from prediff.errors import InputError
from prediff.evaluation.task import Event, Quantity, Task
from prediff.io.readers.source import reading

VIL = Quantity("VIL / 255", vil.THRESHOLDS, 255, 255, 0, vil.vil_to_rain, vil.rain_to_vil)
PUBLISHED_WINDOWS = {"train": 35_718, "validation": 9_060, "test": 12_159}
EVENT_KM = 384
EPOCH = np.datetime64("2000-01-01", "s")  # True times would tell a forecaster which event it has.


def sevir_task(paths: Sequence[Path], protocol: str, split: SplitName = "test") -> Task:
    """From a SEVIR folder or its catalogue, or from loose `.npy` sequences of VIL codes."""
    layout = LAYOUTS[protocol]
    if all(path.suffix == ".npy" for path in paths):
        events = [_loose_event(path, layout) for path in paths]
        data = {"name": "loose VIL sequences", "subset": True}
    else:
        if len(paths) > 1:
            raise InputError(f"{paths[1]}: give one SEVIR folder, or only .npy sequences")
        archive = SevirArchive(paths[0], protocol, split)
        if not archive.events:
            raise InputError(
                f"{archive.root}: holds no {split} events under data/; see prediff download sevir"
            )
        events = [_event(each.id, partial(archive.read, each), layout) for each in archive.events]
        # A shortened catalogue makes a subset too, though all that it lists is there.
        subset = len(layout.starts) * len(events) != PUBLISHED_WINDOWS.get(split)
        data = {
            "name": f"SEVIR {split} split",
            "subset": subset,
            "absent_files": archive.absent_files,
        }
    leads = [float(layout.step_minutes * count) for count in range(1, layout.leads + 1)]
    return Task({"name": protocol, "split": split, **asdict(layout)}, data, VIL, leads, events)


def _event(name: str, read: Callable[[], np.ndarray], layout: Layout) -> Event:
    def windows() -> Iterator[tuple[xr.DataArray, np.ndarray]]:
        codes = read()
        times = EPOCH + np.arange(layout.context) * np.timedelta64(layout.step_minutes, "m")
        coords = {"time": times, **south_up_grid(codes.shape[1:], layout.pixel_km).coords}
        for window in layout.windows():
            past, future = map(
                vil.decode, np.split(codes[window.start : window.stop], [layout.context])
            )
            yield xr.DataArray(past, coords, ("time", "y", "x")), future

    return Event(name, [f"{name}_{start:02d}" for start in layout.starts], windows)


def _loose_event(path: Path, layout: Layout) -> Event:
    with reading(path):
        codes = np.load(path, mmap_mode="r")
    starts = tuple(window.start for window in layout.windows() if window.stop <= len(codes))
    if codes.ndim != 3 or codes.dtype != np.uint8 or not starts:
        frames = layout.context + layout.leads
        raise InputError(f"{path}: expected uint8 codes (time, y, x) with at least {frames} frames")
    return _event(
        path.stem, lambda: codes, replace(layout, starts=starts, pixel_km=EVENT_KM / codes.shape[1])
    )

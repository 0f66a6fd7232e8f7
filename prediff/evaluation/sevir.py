"""The published `sevir` and `sevir-lr` protocols."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from prediff.data.sevir import vil
from prediff.data.sevir.archive import (
    LAYOUTS,
    LOW_RESOLUTION_FRAMES,
    Layout,
    SevirArchive,
    south_up_grid,
)
from prediff.data.sevir.catalog import CATALOG, SplitName, read_catalog
from prediff.errors import InputError
from prediff.evaluation.task import Event, Frames, Quantity, Span, Task
from prediff.io.readers.source import reading
from prediff.nowcast.reading import AS_GIVEN

VIL = Quantity("VIL / 255", vil.THRESHOLDS, 255, 255, 0, vil.vil_to_rain, vil.rain_to_vil)
PUBLISHED_WINDOWS = {"train": 35_718, "validation": 9_060, "test": 12_159}
EVENT_KM = 384
EPOCH = np.datetime64("2000-01-01", "s")  # True times would tell a forecaster which event it has.


def sevir_task(paths: Sequence[Path], protocol: str, split: SplitName = "test") -> Task:
    """From a SEVIR folder or its catalogue, or from loose `.npy` sequences of VIL codes."""
    layout, loose = LAYOUTS[protocol], all(path.suffix == ".npy" for path in paths)
    if loose:
        if len({path.stem for path in paths}) < len(paths):
            raise InputError(f"{paths[0]}: two of the sequences have one name; rename one")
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
        events = [
            _event(each.id, partial(archive.read, each), layout, each.time.to_datetime64())
            for each in archive.events
        ]
        # A shortened catalogue makes a subset too, though all that it lists is there.
        subset = len(layout.starts) * len(events) != PUBLISHED_WINDOWS.get(split)
        data = {
            "name": f"SEVIR {split} split",
            "subset": subset,
            "absent_files": archive.absent_files,
        }
    leads = [float(layout.step_minutes * count) for count in range(1, layout.leads + 1)]
    settings = {"name": protocol, "split": split, **asdict(layout)}
    return Task(settings, data, VIL, leads, events, dated=not loose)


def stored_protocol(path: Path) -> str | None:
    """The protocol that fits the files of a SEVIR folder or catalogue; None for any other path."""
    catalog = path / CATALOG if path.is_dir() else path
    if catalog.suffix.lower() != ".csv" or not catalog.is_file():
        return None
    for name in dict.fromkeys(event.file_name for event in read_catalog(catalog, "all")):
        if (file := catalog.parent / "data" / name).is_file():
            with reading(file), h5py.File(file) as stored:
                return "sevir-lr" if stored["vil"].shape[-1] == LOW_RESOLUTION_FRAMES else "sevir"
    return "sevir"


def _event(
    name: str, read: Callable[[], np.ndarray], layout: Layout, middle: np.datetime64 = EPOCH
) -> Event:
    step, length = np.timedelta64(layout.step_minutes, "m"), layout.context + layout.leads

    def windows(positions: Sequence[int]) -> Frames:
        codes = read()
        times = EPOCH + np.arange(layout.context) * step
        coords = {"time": times, **south_up_grid(codes.shape[1:], layout.pixel_km).coords}
        for first in positions:
            past, future = map(
                vil.decode, np.split(codes[first : first + length], [layout.context])
            )
            yield xr.DataArray(past, coords, ("time", "y", "x"), attrs={AS_GIVEN: 1}), future

    frames = np.array([0, layout.context - 1, length - 1]) - (layout.starts[-1] + length) // 2
    spans = [Span(f"{name}_{s:02d}", s, *(middle + (s + frames) * step)) for s in layout.starts]
    return Event(name, spans, windows)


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

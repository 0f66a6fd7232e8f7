"""The VIL files of a SEVIR folder, cut into the published windows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import cv2
import h5py
import numpy as np
import xarray as xr

from prediff.data.archive import Run
from prediff.data.sevir import vil
from prediff.data.sevir.catalog import CATALOG, CatalogEvent, SplitName, read_catalog
from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.source import Source, reading
from prediff.io.series import Series

logger = logging.getLogger(__name__)
FULL_FRAMES, LOW_RESOLUTION_FRAMES = 49, 25
CREDIT = {"source": "SEVIR, MIT Lincoln Laboratory", "license": "no restrictions on use"}
RATES = vil.vil_to_rain(vil.decode(np.arange(256)))  # of each code


@dataclass(frozen=True)
class Layout:
    """A protocol's windows: `context` and `leads` frames from each of an event's `starts`."""

    context: int
    leads: int
    starts: tuple[int, ...]
    step_minutes: int
    pixel_km: float

    def windows(self) -> list[range]:
        return [range(start, start + self.context + self.leads) for start in self.starts]


LAYOUTS = {"sevir": Layout(13, 12, (0, 12, 24), 5, 1), "sevir-lr": Layout(7, 6, (0, 6, 12), 10, 3)}


class SevirArchive:
    """The events of one split that a folder with `CATALOG.csv` and `data/` really holds."""

    def __init__(self, path: Path, protocol: str, split: SplitName) -> None:
        catalog = path / CATALOG if path.is_dir() else path
        self.root, self.protocol, self.layout = catalog.parent, protocol, LAYOUTS[protocol]
        self.listed = read_catalog(catalog, split)
        self.events: list[CatalogEvent] = []
        self.absent_files: list[str] = []
        self._read_latest = lru_cache(1)(self.read)  # Drawing a window reads its event thrice.
        self._shapes: dict[str, tuple[int, ...]] = {}
        for name, events in groupby(self.listed, lambda event: event.file_name):
            if self._path(name).is_file():
                self.events += self._held(name, list(events))
            else:
                self.absent_files.append(name)
        if len(self.events) < len(self.listed):
            absent = f"; absent: {', '.join(self.absent_files)}" if self.absent_files else ""
            counts = f"{len(self.events)} of the {len(self.listed)} {split} events are here"
            logger.warning("%s: %s%s", self.root, counts, absent)

    def read(self, event: CatalogEvent) -> np.ndarray:
        """An event's uint8 codes (time, y, x) at the protocol's resolution; row 0 is south."""
        path = self._path(event.file_name)
        with reading(path), h5py.File(path) as file:
            codes = file["vil"][event.index]
        if self._reduces(codes.shape):
            rows, columns = (size // 3 for size in codes.shape[:2])
            bands = codes[: 3 * rows, : 3 * columns].reshape(rows, 3, columns, 3, -1).max(axis=1)
            codes = np.maximum(bands[:, :, 0], bands[:, :, 1])
            codes = np.maximum(codes, bands[:, :, 2])[..., ::2]
        return np.moveaxis(codes, -1, 0)

    def runs(self) -> list[Run]:
        """The windows as runs of rain to train on."""
        every = (Series([self._source(event)]) for event in self.events)
        return [Run(series, window) for series in every for window in self.layout.windows()]

    def _source(self, event: CatalogEvent) -> Source:
        def read(indices: Sequence[int], region: Region) -> np.ndarray:
            codes = self._read_latest(event)[(list(indices), *region)]
            return cv2.LUT(codes.reshape(-1, codes.shape[-1]), RATES).reshape(codes.shape)

        shape = self._shapes[event.file_name]
        rows, columns = (size // (3 if self._reduces(shape) else 1) for size in shape[:2])
        steps = np.arange(self.layout.windows()[-1].stop) * np.timedelta64(
            self.layout.step_minutes, "m"
        )
        times = event.time.to_datetime64() + steps - steps[-1] // 2
        return Source(
            event.id,
            times,
            south_up_grid((rows, columns), self.layout.pixel_km),
            "mm/h",
            read,
            None,
            CREDIT,
        )

    def _reduces(self, shape: tuple[int, ...]) -> bool:
        return self.protocol == "sevir-lr" and shape[-1] == FULL_FRAMES

    def _path(self, file_name: str) -> Path:
        return self.root / "data" / file_name

    def _held(self, name: str, events: list[CatalogEvent]) -> list[CatalogEvent]:
        path = self._path(name)
        with reading(path), h5py.File(path) as file:
            (count, *shape), dtype = file["vil"].shape, file["vil"].dtype
            ids = file["id"][:].astype(str) if "id" in file else None
        allowed = (
            {FULL_FRAMES, LOW_RESOLUTION_FRAMES} if self.protocol == "sevir-lr" else {FULL_FRAMES}
        )
        if len(shape) != 3 or shape[-1] not in allowed or dtype != np.uint8:
            raise InputError(
                f"{path}: events of {dtype} shaped {tuple(shape)} do not fit {self.protocol}"
            )
        self._shapes[name] = tuple(shape)
        # A file of a few downloaded events has empty ids in the places of the others.
        held = [e for e in events if 0 <= e.index < count and (ids is None or ids[e.index])]
        for event in held:
            if ids is not None and ids[event.index] != event.id:
                raise InputError(
                    f"{path}: holds {ids[event.index]} where the catalogue has {event.id}"
                )
        return held


@cache
def south_up_grid(shape: tuple[int, ...], pixel_km: float) -> Grid:
    y, x = (
        xr.Variable(axis, np.arange(n) * pixel_km, {"units": "km"})
        for axis, n in zip("yx", shape, strict=True)
    )
    return Grid(y, x)

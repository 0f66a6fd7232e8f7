"""What a forecaster is given: the last frames before the start time, checked and evenly spaced."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.geometry.lagrangian import DRY_RATE, Advection
from prediff.geometry.motion import (
    LATTICE,
    Motion,
    read_lattice,
    read_pixels,
    to_lattice,
)
from prediff.geometry.optical_flow import estimate_motion

REACH_PIXELS = 64  # Further than this from any rain, the first hour stays dry.


@dataclass(frozen=True)
class NowcastInput:
    """`frames` are (time, y, x) in mm/h, north up, NaN where unobserved, ending at `start`."""

    name: str
    frames: np.ndarray
    coverage: np.ndarray
    grid: Grid
    start: np.datetime64
    step: np.timedelta64
    invalid_pixels: int = 0
    known_motion: Motion | None = None

    @property
    def step_minutes(self) -> float:
        return float(self.step / np.timedelta64(1, "m"))

    @cached_property
    def missing_times(self) -> list[np.datetime64]:
        ages = np.flatnonzero(np.isnan(self.frames[::-1]).all(axis=(1, 2)))
        return list(self.start - ages[::-1] * self.step)

    @cached_property
    def motion(self) -> Motion:
        return self.known_motion or estimate_motion(self.frames)

    @cached_property
    def advection(self) -> Advection:
        return Advection(self.motion, self.coverage)

    def extrapolate(self, leads: int, box: Box) -> np.ndarray:
        """The newest frame carried along the motion; NaN where rain comes from unseen places."""
        return np.stack(
            [read_pixels(self.frames[-1], at) for at in self.motion.upstream(leads, box)]
        )

    def may_get_wet(self, leads: int, box: Box) -> Box | None:
        """The part of a box that rain can reach within `leads`, or None if there is none.

        It holds the covered pixels that lie near rain, or whose air comes from near it.
        """
        cells = box.coarsened(LATTICE)
        reach = REACH_PIXELS * math.ceil(leads * self.step_minutes / 60) ** 0.5 / LATTICE
        snapped = box.snapped(LATTICE)
        upwind = read_lattice(self._closeness, snapped, self.motion.departures(snapped, leads)).max(
            0
        )
        near = np.maximum(upwind, self._closeness[cells.region]) > 1 / (1 + reach)
        rows, columns = np.nonzero(near & self.advection.covered_cells[cells.region])
        if not len(rows):
            return None
        edges = rows.min(), columns.min(), rows.max() + 1, columns.max() + 1
        return (
            Box(*(LATTICE * int(e) + at for e, at in zip(edges, 2 * snapped.origin, strict=True)))
            & box
        )

    @cached_property
    def _closeness(self) -> np.ndarray:
        """On the lattice: 1 / (1 + the cells to the nearest rain in any frame)."""
        dry = to_lattice(np.asarray((self.frames > DRY_RATE).any(0), np.float32)) == 0
        return 1 / (1 + cv2.distanceTransform(dry.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))

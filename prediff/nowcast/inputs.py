"""What a forecaster is given: the last frames before the start time, checked and evenly spaced."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.geometry.motion import (
    LATTICE,
    Motion,
    displaced_pixels,
    estimate_motion,
    read_pixels,
    to_lattice,
)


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
    _origins: dict[tuple[int, Box], Box] = field(default_factory=dict, init=False, repr=False)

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
    def at_rest(self) -> "NowcastInput":
        return replace(self, known_motion=Motion.still(self.grid.shape))

    def upstream(self, leads: int, box: Box) -> Iterator[np.ndarray]:
        """For each lead, the (x, y) pixel where each pixel of a box had its rain at the start."""
        wider = box.snapped(LATTICE).grown(LATTICE)  # so that no box changes the interpolation
        for displacement in self.motion.trace(wider.origin, wider.shape, -leads)[1:]:
            pixels = displaced_pixels(displacement, wider.origin, wider.shape)
            yield np.ascontiguousarray(pixels[box.within(wider).region])

    def origins(self, leads: int, box: Box) -> Box:
        """Where all rain was at the start that reaches a covered pixel of a box within `leads`."""
        if (leads, box) not in self._origins:
            cells = box.snapped(LATTICE)
            covered = self._covered_cells[cells.coarsened(LATTICE).region]
            corners = LATTICE * np.argwhere(covered) + cells.origin
            path = self.motion.trace(cells.origin, cells.shape, -leads)[1:]
            low = np.floor(corners + path.min(0)[covered][:, ::-1]).min(0)
            high = np.ceil(corners + path.max(0)[covered][:, ::-1]).max(0) + LATTICE
            self._origins[leads, box] = Box(*map(int, (*low, *high))).grown(1)
        return self._origins[leads, box]

    def extrapolate(self, leads: int, box: Box) -> np.ndarray:
        """The newest frame carried along the motion; NaN where rain comes from unseen places."""
        return np.stack([read_pixels(self.frames[-1], at) for at in self.upstream(leads, box)])

    @cached_property
    def _covered_cells(self) -> np.ndarray:
        return to_lattice(self.coverage.astype(np.float32)) > 0

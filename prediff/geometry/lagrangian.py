"""The frame of reference that moves with the rain, in which a storm keeps its place.

Networks that work in it need only learn how rain changes, not how it travels.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.motion import (
    LATTICE,
    Motion,
    displaced_pixels,
    read_lattice,
    read_pixels,
    to_lattice,
)

DRY_RATE = 0.05  # mm/h; less than this is no rain
CLUTTER_RATE = 500.0  # mm/h; more than this is not rain


@dataclass(frozen=True)
class LagrangianFrame:
    """A box whose pixels, at the start time, lie on the radar grid from `origin` (row, column)."""

    motion: Motion
    origin: tuple[int, int]
    shape: tuple[int, int]

    @property
    def box(self) -> Box:
        top, left = self.origin
        return Box(top, left, top + self.shape[0], left + self.shape[1])

    def align_past(self, frames: np.ndarray) -> np.ndarray:
        """Frames that end at the start time, each moved on to where its rain is by then."""
        return self._align(frames[::-1], -(len(frames) - 1))[::-1]

    def align_future(self, frames: np.ndarray) -> np.ndarray:
        """Frames from one step after the start time, each moved back to where its rain was."""
        return self._align(frames, len(frames))

    def passing_over(self, fields: np.ndarray, leads: int) -> np.ndarray:
        """Lattice fields (row, column, channel) of the grid, where each cell is at each lead."""
        return read_lattice(fields, self.box, self.motion.trace(self.box, leads)[1:])

    def _align(self, frames: np.ndarray, steps: int) -> np.ndarray:
        path = self.motion.trace(self.box, steps)[-len(frames) :]
        return np.stack(
            [
                read_pixels(frame, displaced_pixels(displacement, self.origin, self.shape))
                for frame, displacement in zip(frames, path, strict=True)
            ]
        )


class Advection:
    """The motion of rain over a grid with this `coverage`, a mask (y, x) of observed pixels."""

    def __init__(self, motion: Motion, coverage: np.ndarray) -> None:
        self.motion, self.coverage = motion, coverage
        self.covered_cells = to_lattice(coverage.astype(np.float32)) > 0
        self._origins: dict[tuple[int, Box], Box] = {}

    @cached_property
    def at_rest(self) -> Advection:
        return Advection(Motion.still(self.coverage.shape), self.coverage)

    def origins(self, leads: int, box: Box) -> Box:
        """Where all rain was at the start that reaches a covered pixel of a box within `leads`."""
        if (leads, box) not in self._origins:
            cells = box.snapped(LATTICE)
            covered = self.covered_cells[cells.coarsened(LATTICE).region]
            corners = LATTICE * np.argwhere(covered) + cells.origin
            path = self.motion.departures(cells, leads)
            low = np.floor(corners + path.min(0)[covered][:, ::-1]).min(0)
            high = np.ceil(corners + path.max(0)[covered][:, ::-1]).max(0) + LATTICE
            self._origins[leads, box] = Box(*map(int, (*low, *high))).grown(1)
        return self._origins[leads, box]


def despeckle(frame: np.ndarray) -> np.ndarray:
    """Drop clutter, and fill specks without data from their neighbours.

    Left as they are, both would travel with the rain and spread far beyond their own pixels.
    """
    seen = frame <= CLUTTER_RATE
    values = np.where(seen, frame, np.float32(0))
    support = cv2.blur(seen.astype(np.float32), (5, 5))
    speck = ~seen & (support > 0.6)
    around = cv2.blur(values, (5, 5))[speck] / support[speck]
    values[speck] = around.clip(0)
    values[~seen & ~speck] = np.nan
    return values

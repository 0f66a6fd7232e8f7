"""What a forecaster is given: the last frames before the start time, checked and evenly spaced."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.geometry.lagrangian import Advection
from prediff.geometry.motion import (
    Motion,
    estimate_motion,
    read_pixels,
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

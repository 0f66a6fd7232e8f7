"""What a forecaster is given: the last frames before the start time, checked and evenly spaced."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.radar.boxes import Box
from prediff.radar.grid import Grid
from prediff.radar.motion import (
    LATTICE,
    Motion,
    displaced_pixels,
    estimate_motion,
    read_pixels,
    to_lattice,
)
from prediff.radar.moving_frame import CLUTTER_RATE, mend
from prediff.radar.readers.cf import scan_dataset
from prediff.radar.series import Series, Time

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Situation:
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
    def at_rest(self) -> "Situation":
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


def read_situation(
    radar: xr.DataArray | xr.Dataset, frames: int, at: Time | None = None, units: str | None = None
) -> Situation:
    """The last `frames` steps up to `at`. Nothing later is read."""
    if not isinstance(radar, xr.DataArray | xr.Dataset):
        raise InputError(
            f"radar must be an xarray object, as from open_radar, not {type(radar).__name__}"
        )
    name = radar.encoding.get("source", "the radar array")
    dataset = radar if isinstance(radar, xr.Dataset) else radar.to_dataset(name="radar")
    series = Series([scan_dataset(dataset, None, name)], at=at, units=units)
    start, step = series.times[-1], _step(series, frames)

    steps_back = (start - series.times) / step
    ages = np.rint(steps_back).astype(int)
    positions = np.flatnonzero((ages < frames) & (np.abs(steps_back - ages) < 0.25))
    rates, invalid = series.read(positions.tolist())
    rates = rates[(slice(None), *series.grid.north_up)]
    context = np.full((frames, *series.grid.shape), np.nan, np.float32)
    for age, frame in zip(ages[positions], rates, strict=True):
        context[-1 - age] = mend(frame)
    invalid += int(np.count_nonzero(rates > CLUTTER_RATE)) + radar.attrs.get("invalid_pixels", 0)
    situation = Situation(name, context, np.isfinite(rates[-1]), series.grid, start, step, invalid)

    missing = situation.missing_times
    if start in missing:
        raise InputError(f"{name}: the newest frame, at {start}, has no valid pixels")
    if len(missing) == frames - 1:
        raise InputError(
            f"{name}: no frame with data in the {frames - 1} steps before {start}, "
            "so the rain's motion is unknown"
        )
    if missing:
        logger.warning(
            "no radar at %s; forecasting from the other frames", ", ".join(map(str, missing))
        )
    if invalid:
        logger.warning("%d pixels hold impossible values and were ignored", invalid)
    return situation


def _step(series: Series, frames: int) -> np.timedelta64:
    """The shortest recent time between frames, since longer ones are gaps."""
    gaps = np.diff(series.times[-frames - 1 :])
    return np.median(gaps[gaps < 1.3 * gaps.min()]) if len(gaps) else series.step

"""Where a forecast's rain may come from outside radar coverage, so that nothing is known of it."""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.nowcast.inputs import NowcastInput

WET_RATE = 0.1  # mm/h
TRACKABLE_KM2 = 50  # Less rain than this may be clutter, which says nothing about the wind.
UNKNOWN_WIND_KMH = 60  # Most rain moves more slowly.
SMALL_HOLE_KM = 10  # A narrower hole in coverage is not taken to hide a shower.


class Inflow:
    """Flags the covered pixels whose rain comes from unseen places.

    Rain is traced back along its motion. Without rain to track, the wind may blow from any side,
    so everything within its reach from the edge of coverage is flagged.
    """

    def __init__(self, inputs: NowcastInput, leads: int) -> None:
        self._inputs, self._leads = inputs, leads

    def flags(self, box: Box) -> Iterator[np.ndarray]:
        """For each lead, a boolean image of a box of the north-up grid."""
        inputs, covered = self._inputs, self._inputs.coverage[box.region]
        if not covered.any() or (self._wind_is_known and self._is_inland(box)):
            yield from np.broadcast_to(False, (self._leads, *box.shape))
        elif self._wind_is_known:
            for carried in inputs.extrapolate(self._leads, box):
                yield np.isnan(carried) & covered
        else:
            for lead in range(1, self._leads + 1):
                reach = UNKNOWN_WIND_KMH * lead * inputs.step_minutes / 60
                yield (self._km_from_edge[box.region] <= reach) & covered

    def _is_inland(self, box: Box) -> bool:
        """Whether even the fastest rain reaches the box only from observed pixels."""
        around = box.grown(self._furthest_pixels)
        on_grid = around == around & Box.of(self._inputs.grid.shape)
        return on_grid and not np.isnan(self._inputs.frames[-1][around.region].max())

    @cached_property
    def _furthest_pixels(self) -> int:
        return int(np.abs(self._inputs.motion.velocity).max() * self._leads) + 2

    @cached_property
    def _wind_is_known(self) -> bool:
        """Motion shows only where two frames hold rain."""
        inputs = self._inputs
        wet = sorted(np.count_nonzero(frame >= WET_RATE) for frame in inputs.frames)
        return inputs.known_motion is not None or bool(
            wet[-2] * inputs.grid.pixel_km**2 >= TRACKABLE_KM2
        )

    @cached_property
    def _km_from_edge(self) -> np.ndarray:
        km = self._inputs.grid.pixel_km
        side = int(SMALL_HOLE_KM / km) | 1
        seen = self._inputs.coverage.astype(np.uint8)
        seen[...] = cv2.morphologyEx(seen, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
        return cv2.distanceTransform(np.pad(seen, 1), cv2.DIST_L2, 5)[1:-1, 1:-1] * np.float32(km)

"""The motion of rain: a velocity field, and paths along it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from prediff.geometry.boxes import Box

LATTICE = 4  # Motion is smooth, so it is kept at every fourth pixel.
LONGEST_MOVE = 4  # steps that are traced at once, relative to the steering
_NO_SECOND_MAP: Any = None  # cv2.remap needs None here, though its type stubs refuse it.


@dataclass(frozen=True)
class Motion:
    """A velocity field at the start time, whose pattern travels on with the steering flow.

    So a cell keeps its own speed and heading as it goes, and a cyclone keeps turning.

    Attributes:
        velocity: (row, column, 2) on the lattice, as (x, y) pixels per step.
        steering: The wide flow, in the same form. Without it the pattern stays where it is.
    """

    velocity: np.ndarray
    steering: np.ndarray | None = None

    @classmethod
    def still(cls, shape: tuple[int, ...]) -> Motion:
        return cls(np.zeros((*lattice_shape(shape), 2), np.float32))

    @property
    def wide_flow(self) -> np.ndarray:
        """The steering, or the velocity if there is none."""
        return self.velocity if self.steering is None else self.steering

    def at(self, box: Box) -> np.ndarray:
        """The velocity on a box's lattice. Past the grid, the velocity at the edge continues."""
        return _interpolate(self.velocity, _lattice_positions(box))

    def trace(self, box: Box, steps: int) -> np.ndarray:
        """Where the rain of a box goes from the start time, or came from if `steps` is negative.

        Returns displacements (abs(steps) + 1, row, column, 2) on the box's lattice, zero first.
        """
        start = inner = _lattice_positions(box)
        path, sign, steered = [start], int(np.sign(steps)), 0 * start
        for count in range(1, abs(steps) + 1):
            inner = self._relative_move(inner, sign)
            for _ in range(2):  # The steering counts where the path ends, as in `departures`.
                steered = self._steered(inner + sign * count * steered)
            path.append(inner + sign * count * steered)
        return (np.stack(path) - start) * LATTICE

    def departures(self, box: Box, leads: int) -> np.ndarray:
        """Where the rain that is in a box at each lead was at the start time.

        Returns displacements (lead, row, column, 2) on the box's lattice.
        """
        end = _lattice_positions(box)
        steered, moves = self._steered(end), np.empty((leads, *end.shape), np.float32)
        for count, move in enumerate(moves, 1):
            place = cv2.scaleAdd(steered, -count, end)
            for left in range(count, 0, -LONGEST_MOVE):
                place = self._relative_move(place, -min(left, LONGEST_MOVE))
            cv2.addWeighted(place, LATTICE, end, -LATTICE, 0, move)
        return moves

    def upstream(self, leads: int, box: Box) -> Iterator[np.ndarray]:
        """For each lead, the (x, y) pixel where each pixel of a box had its rain at the start."""
        wider = box.snapped(LATTICE).grown(LATTICE)  # so that no box changes the interpolation
        for displacement in self.departures(wider, leads):
            pixels = displaced_pixels(displacement, wider.origin, wider.shape)
            yield np.ascontiguousarray(pixels[box.within(wider).region])

    def crop(self, box: Box) -> Motion:
        """The motion within a box whose corner is on the lattice."""
        cells = box.coarsened(LATTICE).region
        steering = None if self.steering is None else self.steering[cells].copy()
        return Motion(self.velocity[cells].copy(), steering)

    def _steered(self, places: np.ndarray) -> np.ndarray:
        if self.steering is None:
            return np.zeros_like(places)
        return _interpolate(self.steering, places) / LATTICE

    def _relative_move(self, places: np.ndarray, steps: int) -> np.ndarray:
        """The midpoint rule, in lattice cells, as one who travels with the steering sees it."""
        middle = cv2.scaleAdd(_interpolate(self._relative, places), steps / LATTICE / 2, places)
        return cv2.scaleAdd(_interpolate(self._relative, middle), steps / LATTICE, places)

    @cached_property
    def _relative(self) -> np.ndarray:
        return self.velocity if self.steering is None else self.velocity - self.steering


def read_lattice(
    fields: np.ndarray, box: Box, displacements: np.ndarray, outside: float = 0
) -> np.ndarray:
    """Lattice `fields` at the places to which each of `displacements` takes a box's cells."""
    start = _lattice_positions(box)
    places = (cv2.scaleAdd(move, 1 / LATTICE, start) for move in displacements)
    return np.stack(
        [
            cv2.remap(fields, at, _NO_SECOND_MAP, cv2.INTER_LINEAR, borderValue=(outside,) * 4)
            for at in places
        ]
    )


def lattice_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return -(-shape[0] // LATTICE), -(-shape[1] // LATTICE)


def displaced_pixels(
    displacement: np.ndarray, origin: tuple[int, int], shape: tuple[int, int]
) -> np.ndarray:
    """The nearest (x, y) pixel, as int16, that each pixel of a box is displaced to."""
    return np.rint(to_pixels(displacement, shape) + _positions(origin, shape)).astype(np.int16)


def read_pixels(field: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of a field at `pixels`, NaN outside the field."""
    return cv2.remap(field, pixels, _NO_SECOND_MAP, cv2.INTER_NEAREST, borderValue=np.nan)


def to_lattice(field: np.ndarray) -> np.ndarray:
    """Average a field over the lattice's cells."""
    bottom, right = (-size % LATTICE for size in field.shape[:2])
    if bottom or right:
        field = cv2.copyMakeBorder(field, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return cv2.resize(field, lattice_shape(field.shape)[::-1], interpolation=cv2.INTER_AREA)


def to_pixels(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a lattice field to every pixel."""
    return cv2.resize(field, None, fx=LATTICE, fy=LATTICE)[: shape[0], : shape[1]]


def _positions(origin: tuple[float, float], shape: tuple[int, int]) -> np.ndarray:
    positions = np.empty((*shape, 2), np.float32)
    positions[..., 0] = origin[1] + np.arange(shape[1])
    positions[..., 1] = origin[0] + np.arange(shape[0])[:, None]
    return positions


def _lattice_positions(box: Box) -> np.ndarray:
    return _positions((box.top / LATTICE, box.left / LATTICE), lattice_shape(box.shape))


def _interpolate(field: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(
        field, positions, _NO_SECOND_MAP, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )

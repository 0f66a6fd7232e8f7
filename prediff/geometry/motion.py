"""The motion of rain: optical flow between frames, and paths along it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.matching import misfit_ratio, search_shifts, without_clutter

LATTICE = 4  # Motion is smooth, so it is kept at every fourth pixel.
SMOOTHING_PIXELS, STEERING_PIXELS = 12.0, 128.0
LONGEST_MOVE = 4  # steps that are traced at once, relative to the steering
SMALLEST_FLOW_IMAGE = 32  # cells; DIS needs room for its pyramid.
Pairs = list[tuple[np.ndarray, np.ndarray, int]]  # older image, newer image, steps between them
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
    def still(cls, shape: tuple[int, ...]) -> "Motion":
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

    def crop(self, box: Box) -> "Motion":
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


def read_lattice(fields: np.ndarray, box: Box, displacements: np.ndarray) -> np.ndarray:
    """Lattice `fields` where each of `displacements` takes a box's cells; 0 outside."""
    start = _lattice_positions(box)
    places = (cv2.scaleAdd(move, 1 / LATTICE, start) for move in displacements)
    return np.stack([cv2.remap(fields, at, _NO_SECOND_MAP, cv2.INTER_LINEAR) for at in places])


def lattice_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return -(-shape[0] // LATTICE), -(-shape[1] // LATTICE)


def displaced_pixels(
    displacement: np.ndarray, origin: tuple[int, int], shape: tuple[int, int]
) -> np.ndarray:
    """The nearest (x, y) pixel, as int16, that each pixel of a box is displaced to."""
    return np.rint(to_pixels(displacement, shape) + _positions(origin, shape)).astype(np.int16)


def read_pixels(field: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of a float32 field at `pixels`; NaN outside the field."""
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


def estimate_motion(frames: np.ndarray) -> Motion:
    """Motion from evenly spaced frames (time, y, x) in mm/h. All-NaN frames are passed over."""
    velocity = _best_flow(frames).velocity
    wide = cv2.GaussianBlur(to_lattice(velocity), (0, 0), STEERING_PIXELS / LATTICE**2)
    return Motion(velocity, np.ascontiguousarray(to_pixels(wide, velocity.shape)))


def _best_flow(frames: np.ndarray) -> Motion:
    """Optical flow, checked by block matching.

    Optical flow finds ordinary motion. It loses rain that moves far in one step, and it locks on
    to standing clutter, so a search for the best shift checks it and gives it a new start.
    """
    images = {age: _brightness(f) for age, f in enumerate(frames[::-1]) if not np.isnan(f).all()}
    steps = [(images[old], images[new], old - new) for new, old in pairwise(images)]
    coarse = {age: to_lattice(image) for age, image in images.items()}
    first = _mean_flow([(coarse[old], coarse[new], old - new) for new, old in pairwise(coarse)])
    # Over one step the flow runs a little slow. What is left over several steps corrects it.
    spans = [(image, images[0], age) for age, image in images.items() if age > 1]
    flow = _refined(Motion(first), spans)

    searched = search_shifts(coarse, flow.velocity / LATTICE)
    if searched is None:
        return flow
    evidence = np.dstack([LATTICE * searched, np.ones_like(coarse[0])])
    change = np.nan_to_num(np.abs(coarse[0] - coarse[list(coarse)[1]]))
    guess = Motion(_spread(evidence * change[..., None]))
    # The differences of frames move with the rain, and hold nothing that stands still.
    changes = [(older - newer) / 2 + 3 for older, newer, count in steps if count == 1]
    starts = [steps] + [[(old, new, 1) for new, old in pairwise(changes)]] * (
        len(images) == len(frames) > 2
    )
    moving = without_clutter(coarse)
    candidates = [_refined(guess, pairs) for pairs in starts]
    return min(
        [*candidates, guess],
        key=lambda each: misfit_ratio(moving, each.velocity / LATTICE, searched),
    )


def _refined(motion: Motion, pairs: Pairs) -> Motion:
    """Add the flow that is left once each older image has been carried along the motion."""
    if not pairs:
        return motion
    shape = pairs[0][0].shape
    path = motion.trace(Box.of(shape), -max(steps for *_, steps in pairs))
    carried = [
        (to_lattice(read_pixels(old, displaced_pixels(path[n], (0, 0), shape))), to_lattice(new), n)
        for old, new, n in pairs
    ]
    return Motion(_mean_flow(carried, motion.velocity))


def _mean_flow(pairs: Pairs, carried: np.ndarray | float = 0) -> np.ndarray:
    """The velocity that pairs of lattice images show, whose older ones were `carried` by some."""
    rows, columns = pairs[0][0].shape
    # Weighted velocity and the weight itself, which are smoothed together.
    evidence = np.zeros((rows, columns, 3), np.float32)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)
    for older, newer, steps in pairs:
        blind = np.isnan(older + newer)
        before, after = (_flow_image(image, blind) for image in (older, newer))
        backward = solver.calc(after, before, None)[:rows, :columns]  # type: ignore[call-overload]
        # Trust the flow where it rains, but not at the edge of coverage.
        near_edge = cv2.dilate(blind.astype(np.uint8), np.ones((5, 5), np.uint8))
        weight = np.sqrt(np.fmax(np.minimum(older, newer), 0)) * np.where(near_edge, 0.02, 1)
        evidence[..., :2] += weight[..., None] * (carried - backward * (LATTICE / steps))
        evidence[..., 2] += weight
    return _spread(evidence)


def _brightness(rain: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(rain, 0) * 5)


def _flow_image(brightness: np.ndarray, blind: np.ndarray) -> np.ndarray:
    """Rain goes on smoothly into blind cells, since a standing edge would hold the flow back."""
    if blind.any():
        known = np.dstack([np.where(blind, 0, brightness), ~blind]).astype(np.float32)
        brightness = np.where(blind, _spread(known, 6, 0.02, 0)[..., 0], brightness)
    image = cv2.convertScaleAbs(np.fmax(brightness, 0), alpha=40)
    bottom, right = (max(SMALLEST_FLOW_IMAGE - size, 0) for size in brightness.shape)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)


def _spread(
    evidence: np.ndarray, pixels: float = SMOOTHING_PIXELS, far: float = 0.1, mean: float = 0.005
) -> np.ndarray:
    """Smooth weighted values, whose weight is the last channel.

    Where there is none, the wider surroundings and the mean count, with these shares.
    """
    near = cv2.GaussianBlur(evidence, (0, 0), pixels / LATTICE)
    wider = to_pixels(cv2.GaussianBlur(to_lattice(near), (0, 0), pixels / LATTICE), near.shape)
    blend = near + far * wider + mean * evidence.mean(axis=(0, 1))
    return (blend[..., :-1] / (blend[..., -1:] + 1e-9)).astype(np.float32)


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

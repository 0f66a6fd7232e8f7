"""The motion of rain: optical flow between frames, and paths along it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.matching import misfit_ratio, search_shifts, without_clutter

LATTICE = 4  # Motion is smooth, so it is kept at every fourth pixel.
SMOOTHING_PIXELS = 18.0
SMALLEST_FLOW_IMAGE = 96  # DIS needs room for its pyramid.
Pairs = list[tuple[np.ndarray, np.ndarray, int]]  # older image, newer image, steps between them
_NO_SECOND_MAP: Any = None  # cv2.remap needs None here, though its type stubs refuse it.


@dataclass(frozen=True)
class Motion:
    """A steady velocity field, (row, column, 2) on the lattice, as (x, y) pixels per step."""

    velocity: np.ndarray

    @classmethod
    def still(cls, shape: tuple[int, ...]) -> "Motion":
        return cls(np.zeros((*lattice_shape(shape), 2), np.float32))

    def trace(self, origin: tuple[int, int], shape: tuple[int, int], steps: int) -> np.ndarray:
        """Follow a box of the grid for `steps` steps, backwards if negative.

        Returns displacements (abs(steps) + 1, row, column, 2) on the box's lattice, zero first.
        The box may reach past the grid, where the velocity at the edge continues.
        """
        start = _lattice_positions(origin, shape)
        velocity = self.velocity * np.float32(np.sign(steps) / LATTICE)
        path = [start]
        for _ in range(abs(steps)):
            midpoint = path[-1] + 0.5 * _interpolate(velocity, path[-1])
            path.append(path[-1] + _interpolate(velocity, midpoint))
        return (np.stack(path) - start) * LATTICE

    def upstream(self, leads: int, box: Box) -> Iterator[np.ndarray]:
        """For each lead, the (x, y) pixel where each pixel of a box had its rain at the start."""
        wider = box.snapped(LATTICE).grown(LATTICE)  # so that no box changes the interpolation
        for displacement in self.trace(wider.origin, wider.shape, -leads)[1:]:
            pixels = displaced_pixels(displacement, wider.origin, wider.shape)
            yield np.ascontiguousarray(pixels[box.within(wider).region])

    def crop(self, box: Box) -> "Motion":
        """The motion within a box whose corner is on the lattice."""
        return Motion(np.ascontiguousarray(self.velocity[box.coarsened(LATTICE).region]))

    def follow(
        self, fields: np.ndarray, origin: tuple[int, int], shape: tuple[int, int], steps: int
    ) -> np.ndarray:
        """What each lattice cell of a box meets in lattice `fields` at each step; 0 outside."""
        start = _lattice_positions(origin, shape)
        path = start + self.trace(origin, shape, steps)[1:] / LATTICE
        return np.stack([cv2.remap(fields, at, _NO_SECOND_MAP, cv2.INTER_LINEAR) for at in path])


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
    padded = cv2.copyMakeBorder(field, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return cv2.resize(padded, lattice_shape(field.shape)[::-1], interpolation=cv2.INTER_AREA)


def to_pixels(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a lattice field to every pixel."""
    return cv2.resize(field, None, fx=LATTICE, fy=LATTICE)[: shape[0], : shape[1]]


def estimate_motion(frames: np.ndarray) -> Motion:
    """Motion from evenly spaced frames (time, y, x) in mm/h. All-NaN frames are passed over.

    Optical flow finds ordinary motion. It loses rain that moves far in one step, and it locks on
    to standing clutter, so a search for the best shift checks it and gives it a new start.
    """
    shape = frames.shape[1:]
    images = {age: _brightness(f) for age, f in enumerate(frames[::-1]) if not np.isnan(f).all()}
    steps = [(images[old], images[new], old - new) for new, old in pairwise(images)]
    # Over one step the flow runs a little slow. What is left over several steps corrects it.
    spans = [(image, images[0], age) for age, image in images.items() if age > 1]
    flow = _refined(Motion(_mean_flow(steps, shape)), spans)

    coarse = {age: to_lattice(image) for age, image in images.items()}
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
    path = motion.trace((0, 0), shape, -max(steps for *_, steps in pairs))
    carried = [
        (read_pixels(older, displaced_pixels(path[steps], (0, 0), shape)), newer, steps)
        for older, newer, steps in pairs
    ]
    return Motion(motion.velocity + _mean_flow(carried, shape))


def _mean_flow(pairs: Pairs, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = lattice_shape(shape)
    # Weighted velocity and the weight itself, which are smoothed together.
    evidence = np.zeros((rows, columns, 3), np.float32)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(2)
    for older, newer, steps in pairs:
        before, after = _flow_image(older), _flow_image(newer)
        backward = solver.calc(after, before, None)  # type: ignore[call-overload]
        weight = _flow_weight(before, after, older + newer)
        evidence[..., :2] -= weight[..., None] * to_lattice(backward)[:rows, :columns] / steps
        evidence[..., 2] += weight
    return _spread(evidence)


def _brightness(rain: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(rain, 0) * 5)


def _flow_image(brightness: np.ndarray) -> np.ndarray:
    image = cv2.convertScaleAbs(np.fmax(brightness, 0), alpha=40)
    bottom, right = (max(SMALLEST_FLOW_IMAGE - size, 0) for size in brightness.shape)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)


def _flow_weight(older: np.ndarray, newer: np.ndarray, both: np.ndarray) -> np.ndarray:
    """Trust the flow where it rains, but not at the edge of coverage, which stands still."""
    rows, columns = lattice_shape(both.shape)
    echo = np.minimum(*(to_lattice(image)[:rows, :columns] for image in (older, newer)))
    blind = to_lattice(np.isnan(both).astype(np.float32)) > 0.5
    near_edge = cv2.dilate(blind.astype(np.uint8), np.ones((5, 5), np.uint8))
    return np.sqrt(echo / np.float32(40)) * np.where(near_edge, 0.02, 1).astype(np.float32)


def _spread(evidence: np.ndarray) -> np.ndarray:
    """Smooth the weighted velocity; dry areas take that of wider and wider surroundings."""
    near = cv2.GaussianBlur(evidence, (0, 0), SMOOTHING_PIXELS / LATTICE)
    far = cv2.GaussianBlur(to_lattice(near), (0, 0), SMOOTHING_PIXELS / LATTICE)
    blend = near + 0.1 * to_pixels(far, near.shape) + 0.005 * evidence.mean(axis=(0, 1))
    return (blend[..., :2] / (blend[..., 2:] + 1e-9)).astype(np.float32)


def _positions(origin: tuple[float, float], shape: tuple[int, int]) -> np.ndarray:
    positions = np.empty((*shape, 2), np.float32)
    positions[..., 0] = origin[1] + np.arange(shape[1])
    positions[..., 1] = origin[0] + np.arange(shape[0])[:, None]
    return positions


def _lattice_positions(origin: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    return _positions((origin[0] / LATTICE, origin[1] / LATTICE), lattice_shape(shape))


def _interpolate(field: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(
        field, positions, _NO_SECOND_MAP, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )

"""Finds the motion of rain in radar frames, by optical flow."""

from itertools import pairwise

import cv2
import numpy as np

from prediff.geometry.boxes import Box
from prediff.geometry.matching import misfit_ratio, search_shifts, without_clutter
from prediff.geometry.motion import LATTICE, Motion, read_lattice, to_lattice, to_pixels

SMOOTHING_PIXELS, STEERING_PIXELS = 12.0, 128.0
SMALLEST_FLOW_IMAGE = 32  # cells; DIS needs room for its pyramid
Pairs = list[tuple[np.ndarray, np.ndarray, int]]  # older image, newer image, steps between them


def estimate_motion(frames: np.ndarray) -> Motion:
    """Motion from evenly spaced frames (time, y, x) in mm/h. All-NaN frames are passed over."""
    velocity = _best_flow(frames).velocity
    wide = cv2.GaussianBlur(to_lattice(velocity), (0, 0), STEERING_PIXELS / LATTICE**2)
    return Motion(velocity, np.ascontiguousarray(to_pixels(wide, velocity.shape)))


def _best_flow(frames: np.ndarray) -> Motion:
    """Optical flow, checked by block matching.

    The flow loses rain that moves far in one step, and it locks on to standing clutter, so a search
    for the best shift checks it and gives it a new start.
    """
    images = {age: _brightness(f) for age, f in enumerate(frames[::-1]) if not np.isnan(f).all()}
    steps = [(images[old], images[new], old - new) for new, old in pairwise(images)]
    # Over one step the flow runs a little slow. What is left over several steps corrects it.
    spans = [(image, images[0], age) for age, image in images.items() if age > 1]
    flow = _refined(Motion(_mean_flow(steps)), spans)

    searched = search_shifts(images, flow.velocity / LATTICE)
    if searched is None:
        return flow
    evidence = np.dstack([LATTICE * searched, np.ones_like(images[0])])
    change = np.nan_to_num(np.abs(images[0] - images[list(images)[1]]))
    guess = Motion(_spread(evidence * change[..., None]))
    # The differences of frames move with the rain, and hold nothing that stands still.
    changes = [(older - newer) / 2 + 3 for older, newer, count in steps if count == 1]
    starts = [steps] + [[(old, new, 1) for new, old in pairwise(changes)]] * (
        len(images) == len(frames) > 2
    )
    moving = without_clutter(images)
    candidates = [_refined(guess, pairs) for pairs in starts]
    return min(
        [*candidates, guess],
        key=lambda each: misfit_ratio(moving, each.velocity / LATTICE, searched),
    )


def _refined(motion: Motion, pairs: Pairs) -> Motion:
    """Add the flow that is left once each older image has been carried along the motion."""
    if not pairs:
        return motion
    rows, columns = pairs[0][0].shape
    box = Box.of((LATTICE * rows, LATTICE * columns))
    path = motion.trace(box, -max(steps for *_, steps in pairs))
    carried = [
        (read_lattice(older, box, path[steps, None], np.nan)[0], newer, steps)
        for older, newer, steps in pairs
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
        both = np.minimum(older, newer)
        weight = np.sqrt(np.fmax(both, 0)) * np.where(near_edge, 0.02, 1)
        evidence[..., :2] += weight[..., None] * (carried - backward * (LATTICE / steps))
        evidence[..., 2] += weight
    return _spread(evidence)


def _brightness(rain: np.ndarray) -> np.ndarray:
    """Log rain on the lattice, NaN where little of a cell was observed."""
    total = to_lattice(np.log1p(np.fmax(rain, 0) * 5))
    seen = to_lattice(np.isfinite(rain).astype(np.float32))
    return np.divide(total, seen, out=np.full_like(total, np.nan), where=seen > 0.3)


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

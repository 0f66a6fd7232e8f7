"""Block matching: a coarse search for the rain's motion, which no speed or clutter misleads.

Images are coarse (row, column), NaN where unobserved, in a dict by their age in steps. Velocities
are (row, column, 2), as (x, y) cells a step.
"""

from itertools import pairwise, product

import cv2
import numpy as np

BLOCK_CELLS, REACH_CELLS = 96, 18
LEAST_CORRELATION = 0.3
LEAST_CHANGED_CELLS = 40
# A shift must leave at most this share of what the given velocity leaves unexplained.
CLEAR_GAIN, CERTAIN_GAIN = 0.8, 0.6
SHARP_CLUTTER = 2.0  # Moving the images themselves multiplies their misfit by at least this.


def search_shifts(images: dict[int, np.ndarray], velocity: np.ndarray) -> np.ndarray | None:
    """`velocity`, with a plain shift in each block where that fits far better; None if nowhere."""
    pairs, found = _matched_pairs(images), None
    spans = (
        np.linspace(0, n, max(round(n / BLOCK_CELLS), 1) + 1, dtype=int) for n in images[0].shape
    )
    for (top, bottom), (left, right) in product(*map(pairwise, spans)):
        block = slice(top, bottom), slice(left, right)
        shift = _best_shift(pairs, top, bottom, left, right)
        if shift is None:
            continue
        up, back = min(top, REACH_CELLS), min(left, REACH_CELLS)
        around = slice(top - up, bottom + REACH_CELLS), slice(left - back, right + REACH_CELLS)
        inside = slice(up, up + bottom - top), slice(back, back + right - left)
        nearby = {age: image[around] for age, image in images.items()}
        if _fits_better(nearby, shift, velocity[around], inside):
            found = velocity.copy() if found is None else found
            found[block] = shift
    return found


def _fits_better(
    images: dict[int, np.ndarray], shift: np.ndarray, given: np.ndarray, region: tuple[slice, ...]
) -> bool:
    """Whether a shift explains the changes, as that of fast rain or of rain over clutter does.

    Cells that pass through standing rain, as over mountains, also change as if all were moving.
    There the images themselves fit about as well either way, and the given motion is the better.
    """
    gain = misfit_ratio(without_clutter(images), shift, given, region)
    if not CERTAIN_GAIN < gain < CLEAR_GAIN:
        return gain < CLEAR_GAIN
    return not CLEAR_GAIN < misfit_ratio(images, shift, given, region) < SHARP_CLUTTER


def misfit_ratio(
    images: dict[int, np.ndarray],
    one: np.ndarray,
    other: np.ndarray,
    region: tuple[slice, ...] = (),
) -> float:
    """How badly one velocity explains the images against another, where both can be judged."""
    ours, theirs = (_misfit(images, velocity)[:, *region] for velocity in (one, other))
    judged = np.isfinite(ours + theirs)
    return float((ours[judged].sum() + 1e-6) / (theirs[judged].sum() + 1e-6))


def _misfit(fields: dict[int, np.ndarray], velocity: np.ndarray) -> np.ndarray:
    """What is left of each field once the one before it has been carried along."""
    places = np.dstack(np.meshgrid(*map(np.arange, next(iter(fields.values())).shape[::-1])))
    left = []
    for new, old in pairwise(fields):
        x, y = np.moveaxis(places - (old - new) * velocity, -1, 0).astype(np.float32, order="C")
        left.append(
            fields[new] - cv2.remap(fields[old], x, y, cv2.INTER_LINEAR, borderValue=np.nan)
        )
    return np.abs(left)


def without_clutter(images: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Differences of images, which move with the rain and hold nothing that stands still."""
    changes = {age: images[age] - images[age + 1] for age in images if age + 1 in images}
    return changes if len(changes) > 1 else {a: i - np.nanmean(i) for a, i in images.items()}


def _matched_pairs(images: dict[int, np.ndarray]) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """The older field with a margin, the newer one, and the steps between them."""
    fields = without_clutter(images)
    steps = min(old - new for new, old in pairwise(fields))
    return [
        (np.pad(np.nan_to_num(fields[old]), REACH_CELLS), np.nan_to_num(fields[new]), steps)
        for new, old in pairwise(fields)
        if old - new == steps
    ]


def _best_shift(
    pairs: list[tuple[np.ndarray, np.ndarray, int]], top: int, bottom: int, left: int, right: int
) -> np.ndarray | None:
    """The (x, y) velocity at which a block correlates best, or None if none is clear."""
    parts = [
        (
            old[top : bottom + 2 * REACH_CELLS, left : right + 2 * REACH_CELLS],
            new[top:bottom, left:right],
        )
        for old, new, _ in pairs
    ]
    if np.count_nonzero(np.abs(parts[0][1]) > 0.2) < LEAST_CHANGED_CELLS:
        return None
    match = np.mean([cv2.matchTemplate(*part, cv2.TM_CCORR_NORMED) for part in parts], axis=0)
    y, x = np.unravel_index(match[1:-1, 1:-1].argmax(), (2 * REACH_CELLS - 1,) * 2)
    if match[y + 1, x + 1] < LEAST_CORRELATION:
        return None
    # The top of a parabola through the peak and its neighbours.
    lines = np.array([match[y + 1, x : x + 3], match[y : y + 3, x + 1]])
    fraction = (lines @ [-0.5, 0, 0.5] / np.maximum(lines @ [-1, 2, -1], 1e-6)).clip(-0.5, 0.5)
    return (REACH_CELLS - 1 - np.array([x, y]) - fraction) / pairs[0][2]

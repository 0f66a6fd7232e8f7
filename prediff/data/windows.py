"""How a random window of radar frames is drawn and augmented."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import cv2
import numpy as np

from prediff.data.archive import SHORTEST_FUTURE, Run, Split
from prediff.data.frames import WET_RATE, FrameCache
from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.outages import LOST_SHARE, find_outages

Augmentation = Literal["full", "turns"]
# Pixel size against the archive's: how often, and how the frames are resampled.
ZOOMS = {
    0.6: (0.06, cv2.INTER_LINEAR),
    1.0: (0.64, cv2.INTER_NEAREST),
    1.4: (0.15, cv2.INTER_NEAREST),
    2.0: (0.15, cv2.INTER_AREA),
}
LONGEST_STEP_MINUTES = 16
FULLY_WET_PIXELS = 15_000  # Frames with less rain than this are drawn less often.
MAX_ATTEMPTS = 2000
BLIND_SHARE = 0.3  # Archives have few rainy edges from which to learn what drifts in.
BLUR_SHARE, BLUR_PIXELS = 0.12, (0.6, 1.5)  # Some producers' fields are smooth.
# Archives cover few places, so a network would rely too much on echoes fixed to the ground.
DRIFT_SHARE, DRIFT_PIXELS = 0.3, 4.0
CAP_RATE = 100  # mm/h; stronger echo is mostly taken for hail
MAX_BLOCK_LEADS = 15


def block_leads(step_minutes: float) -> int:
    """How many leads are generated together: an hour's, and longer forecasts roll forward."""
    return min(math.ceil(60 / step_minutes), MAX_BLOCK_LEADS)


@dataclass(frozen=True)
class Window:
    """A training example: frames before and after a start time.

    Attributes:
        past: Frames (time, y, x) in mm/h that end at the start time; NaN is unobserved.
        future: The frames that followed, about an hour of them.
        step_minutes: The time between frames.
        pixel_km: The side of a pixel.
        ground_drift: Pixels a step by which a model should misplace what it knows of the ground.
    """

    past: np.ndarray
    future: np.ndarray
    step_minutes: float
    pixel_km: float
    ground_drift: tuple[float, ...] = (0, 0)


def draw_window(
    split: Split,
    cache: FrameCache,
    rng: np.random.Generator,
    context_frames: int,
    size: int,
    augmentation: Augmentation | None,
) -> Window:
    """A window of at most `size` pixels a side, with rain in it at the start time.

    Only the past decides whether a window is taken. Choosing by the future would teach growth.
    """
    run, zoom, augment = split.draw(rng), 1.0, augmentation == "full"
    if augment:
        zoom = rng.choice(list(ZOOMS), p=[share for share, _ in ZOOMS.values()])
    for attempt in range(1, MAX_ATTEMPTS):
        if attempt % 8 == 0:  # Staying with a run at first keeps dry producers in the mix.
            run = split.draw(rng)
        positions, step = _draw_times(run, rng, context_frames, augment)
        start, shape = positions[context_frames - 1], run.series.grid.shape
        enough = min(FULLY_WET_PIXELS, 0.1 * shape[0] * shape[1])
        if rng.random() ** 2 < attempt * cache.wet_pixels(run.series, start) / enough:
            break
    else:
        raise InputError("the data has almost no rain to learn from; check its units")
    wet = np.flatnonzero(cache.read(run.series, [start])[0] >= WET_RATE)
    region = _around(int(rng.choice(wet)), shape, round(size * zoom), rng)
    images = _without_outages(cache.read(run.series, positions, region), run.series.grid, step)
    images = [_resample(image, zoom)[:size, :size] for image in images]
    pixel_km, drift = run.series.grid.pixel_km * zoom, np.zeros(2)
    if augmentation:
        images = _turn(images, rng)
    if augment and rng.random() < BLUR_SHARE:
        sigma = rng.uniform(*BLUR_PIXELS)
        images = [_blur(image, sigma) for image in images]
    frames = np.stack(images)
    if augment:
        drift = rng.normal(0, DRIFT_PIXELS, 2) * (rng.random() < DRIFT_SHARE)
        _vary_intensity(frames, rng)
        if rng.random() < BLIND_SHARE:
            frames += np.where(_blind_area(frames.shape[1:], rng), np.nan, 0).astype(np.float32)
        # Exact steps and pixel sizes would let the network recognise the producer.
        step, pixel_km = np.array([step, pixel_km]) * rng.lognormal(0, 0.2, 2)
    return Window(frames[:context_frames], frames[context_frames:], step, pixel_km, tuple(drift))


def _draw_times(
    run: Run, rng: np.random.Generator, context_frames: int, augment: bool
) -> tuple[range, float]:
    stride = 1
    if augment and rng.random() < 0.3:
        longest = min(
            int(LONGEST_STEP_MINUTES / run.step_minutes),
            len(run.positions) // (context_frames + SHORTEST_FUTURE + 2),
        )
        stride = int(rng.integers(2, longest + 1)) if longest > 1 else 1
    positions = run.positions[rng.integers(stride) :: stride]
    step = run.step_minutes * stride
    # Some long windows of slow radar stand in for fast-changing rain on fast radar.
    leads = block_leads(step / 2 if augment and rng.random() < 0.15 else step)
    length = min(context_frames + leads, len(positions))
    first = rng.integers(len(positions) - length + 1)
    return positions[first : first + length], step


def _around(pixel: int, shape: tuple[int, ...], size: int, rng: np.random.Generator) -> Region:
    centre = np.array(np.unravel_index(pixel, shape)) + rng.integers(-size // 4, size // 4 + 1, 2)
    top, left = np.clip(centre - size // 2, 0, np.maximum(np.array(shape) - size, 0))
    return slice(top, top + size), slice(left, left + size)


def _without_outages(images: list[np.ndarray], grid: Grid, step: float) -> list[np.ndarray]:
    """Mark as unobserved the zeros that an outage left, which would teach that rain vanishes."""
    wet = [np.count_nonzero(image[::4, ::4] > 0) for image in images]
    if all(after >= (1 - LOST_SHARE) * before for before, after in pairwise(wet)):
        return images  # The search is slow, and few windows need it.
    frames = np.stack(images)
    frames[find_outages(frames, grid, step)] = np.nan
    return list(frames)


def _resample(frame: np.ndarray, zoom: float) -> np.ndarray:
    if zoom == 1:
        return frame
    return cv2.resize(frame, None, fx=1 / zoom, fy=1 / zoom, interpolation=ZOOMS[zoom][1])


def _turn(images: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """One of the eight turns and mirrorings of a square."""
    transposed, down, across = rng.integers(2), *rng.choice([1, -1], 2)
    return [(cv2.transpose(image) if transposed else image)[::down, ::across] for image in images]


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian mean of the observed pixels, which leaves the coverage as it was."""
    seen = np.isfinite(image)
    total, weight = (
        cv2.GaussianBlur(each, (0, 0), sigma) for each in (np.fmax(image, 0), seen.astype("f4"))
    )
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=seen)


def _vary_intensity(frames: np.ndarray, rng: np.random.Generator) -> None:
    """Change gain and contrast in place, as another Z-R relation would.

    The change fades out towards the rates at which producers cap their products.
    """
    gain, contrast = np.float32(rng.lognormal(0.05, 0.3)), np.float32(rng.lognormal(0.02, 0.08))
    for frame in frames:
        wet = frame > 0  # Powers of 0 and NaN are slow, and change nothing.
        rates = frame[wet]
        share = np.log(CAP_RATE / rates.clip(CAP_RATE / 16, CAP_RATE)) / np.log(np.float32(16))
        frame[wet] = rates * (gain * rates ** (contrast - 1)) ** share


def _blind_area(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """All that is out of the range of a radar somewhere near the middle."""
    y, x = (np.arange(size) - size * rng.uniform(0.35, 0.65) for size in shape)
    return np.hypot(y[:, None], x) > min(shape) * rng.uniform(0.25, 0.45)

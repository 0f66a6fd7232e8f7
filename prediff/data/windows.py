"""Random, augmented windows of radar frames, read from disk as they are drawn."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from prediff.data.archive import SHORTEST_FUTURE, Run, Split
from prediff.errors import InputError
from prediff.geometry.grid import Region
from prediff.geometry.lagrangian import despeckle

Augmentation = Literal["full", "turns"]
# Pixel size against the archive's: how often, and how the frames are resampled.
ZOOMS = {
    0.6: (0.06, cv2.INTER_LINEAR),
    1.0: (0.64, cv2.INTER_NEAREST),
    1.4: (0.15, cv2.INTER_NEAREST),
    2.0: (0.15, cv2.INTER_AREA),
}
LONGEST_STEP_MINUTES = 16
WET_RATE = 0.1
FULLY_WET_PIXELS = 15_000  # Frames with less rain than this are drawn less often.
MAX_ATTEMPTS = 2000
BLIND_SHARE = 0.3  # Archives have few rainy edges from which to learn what drifts in.
# With so few places to learn from, a network would trust too much in what lies on the ground.
DRIFT_SHARE, DRIFT_PIXELS = 0.3, 4.0
MAX_BLOCK_LEADS = 15


def block_leads(step_minutes: float) -> int:
    """How many leads are generated together: an hour's, and longer forecasts roll forward."""
    return min(math.ceil(60 / step_minutes), MAX_BLOCK_LEADS)


@dataclass(frozen=True)
class Window:
    """Frames (time, y, x) in mm/h: the `past` ends at the start time."""

    past: np.ndarray
    future: np.ndarray
    step_minutes: float
    pixel_km: float
    ground_drift: tuple[float, ...] = (0, 0)  # pixels a step by which the ground is misplaced


def draw_window(
    split: Split,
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
        latest = run.series.read(positions[context_frames - 1 : context_frames])[0][0]
        wet = np.flatnonzero(latest >= WET_RATE)
        if rng.random() ** 2 < attempt * len(wet) / min(FULLY_WET_PIXELS, 0.1 * latest.size):
            break
    else:
        raise InputError("the data has almost no rain to learn from; check its units")
    region = _around(rng.choice(wet), latest.shape, round(size * zoom), rng)
    frames = np.stack(
        [_resample(despeckle(f), zoom) for f in run.series.read(positions, region)[0]]
    )
    frames, pixel_km = frames[:, :size, :size], run.series.grid.pixel_km * zoom
    drift = np.zeros(2)
    if augmentation:
        frames = np.rot90(frames, int(rng.integers(4)), axes=(1, 2))[
            :, :: rng.choice([1, -1])
        ].copy()
    if augment:
        drift = rng.normal(0, DRIFT_PIXELS, 2) * (rng.random() < DRIFT_SHARE)
        frames = _vary(frames, rng)
        if rng.random() < BLIND_SHARE:
            frames[:, _blind_area(frames.shape[1:], rng)] = np.nan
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


def _resample(frame: np.ndarray, zoom: float) -> np.ndarray:
    return cv2.resize(frame, None, fx=1 / zoom, fy=1 / zoom, interpolation=ZOOMS[zoom][1])


def _vary(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change intensity and contrast as another Z-R relation would."""
    gain, contrast = np.float32(rng.lognormal(0.05, 0.3)), np.float32(rng.lognormal(0.02, 0.08))
    return gain * frames**contrast


def _blind_area(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """All that is out of the range of a radar somewhere near the middle."""
    y, x = (np.arange(size) - size * rng.uniform(0.35, 0.65) for size in shape)
    return np.hypot(y[:, None], x) > min(shape) * rng.uniform(0.25, 0.45)

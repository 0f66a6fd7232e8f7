"""Training batches, cut from a bounded pool of windows that is renewed as training goes on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from prediff.data.windows import Window
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.geometry.motion import LATTICE, Motion, to_lattice
from prediff.geometry.optical_flow import estimate_motion
from prediff_autoencoder import to_log_rain

FIRST_WINDOWS, FILLING_RATE = 32, 2  # in the pool at first, and added at each step until it is full


class Frames(NamedTuple):
    """Sequences (batch, time, y, x) on the Lagrangian frame in mm/h, NaN where not observed."""

    past: Tensor
    future: Tensor
    step_minutes: Tensor
    pixel_km: Tensor


@dataclass(frozen=True)
class Pooled[Item]:
    """A prepared window, as `choose_crops` takes it.

    Attributes:
        whole: Whatever a family cuts its crops from.
        leads: How many future frames it has.
        interest: How much there is to learn at each cell (row, column) of the lattice.
    """

    whole: Item
    leads: int
    interest: np.ndarray


def pool_at(step: int, size: int, steps_per_window: float) -> range:
    """The numbers of the windows that the pool holds at a step.

    It starts small, so that a stage begins at once, and fills quickly. From then on a new window
    replaces the oldest every `steps_per_window` steps.
    """
    first, filling_rate = min(size, FIRST_WINDOWS), max(FILLING_RATE, 1 / steps_per_window)
    filling = min(step, (size - first) / filling_rate)
    drawn = int(first + filling * filling_rate + (step - filling) / steps_per_window + 1e-6)
    return range(max(drawn - size, 0), drawn)


def frame_crops(pool: Sequence[Window], rng: np.random.Generator, count: int, size: int) -> Tensor:
    """Crops (count, size, size) of single frames, each the wetter of two."""

    def crop() -> np.ndarray:
        frames = pool[int(rng.integers(len(pool)))].past
        top, left = (rng.integers(max(length - size, 0) + 1) for length in frames.shape[1:])
        part = frames[rng.integers(len(frames)), top : top + size, left : left + size]
        return np.pad(part, [(0, size - length) for length in part.shape], constant_values=np.nan)

    return torch.from_numpy(np.stack([max(crop(), crop(), key=np.nansum) for _ in range(count)]))


def lagrangian_frame_of(window: Window, smallest: int, follows_motion: bool) -> LagrangianFrame:
    """The window's Lagrangian frame, at least `smallest` pixels a side."""
    shape = window.past.shape[1:]
    motion = estimate_motion(window.past) if follows_motion else Motion.still(shape)
    # Set upstream, the frame takes in rain from beyond the edge, as it must in a forecast.
    left, top = (-0.7 * len(window.future) * motion.velocity.mean(axis=(0, 1))).astype(int)
    height, width = (max(n - n % LATTICE, smallest) for n in shape)
    return LagrangianFrame(motion, (top, left), (height, width))


def align_window(window: Window, smallest: int, follows_motion: bool) -> Pooled[Frames]:
    """The window on its Lagrangian frame, with most interest where rain will be observed."""
    moving = lagrangian_frame_of(window, smallest, follows_motion)
    past, future = (
        torch.from_numpy(frames.copy())[None]
        for frames in (moving.align_past(window.past), moving.align_future(window.future))
    )
    interest = (to_log_rain(past[0, -1]).clamp_max(2) + 0.03) * future[0].isfinite().float().mean(0)
    scales = torch.tensor([[window.step_minutes], [window.pixel_km]], dtype=torch.float32)
    whole = Frames(past.half(), future.half(), *scales)
    return Pooled(whole, len(window.future), to_lattice(interest.numpy()))


def sequence_crops(
    pool: Sequence[Pooled[Frames]], rng: np.random.Generator, frames: int, size: int
) -> Frames:
    """A batch of crops `size` pixels a side, with about `frames` future frames in all."""
    crops = [
        (past[..., *box.region], future[:, :leads, *box.region], *scales)
        for (past, future, *scales), leads, box in choose_crops(pool, rng, frames, size)
    ]
    return Frames(*(torch.cat(parts).float() for parts in zip(*crops, strict=True)))


def choose_crops[Item](
    pool: Sequence[Pooled[Item]], rng: np.random.Generator, frames: int, size: int
) -> Iterator[tuple[Item, int, Box]]:
    """Boxes `size` pixels a side with the same number of leads, about `frames` frames in all."""
    leads, cells = pool[int(rng.integers(len(pool)))].leads, size // LATTICE
    candidates = [window for window in pool if window.leads >= leads]
    # Mostly windows of just this length, or the later leads of the long ones would be rare.
    weights = np.array([1.0 if window.leads == leads else 0.15 for window in candidates])
    for index in rng.choice(len(candidates), max(frames // leads, 1), p=weights / weights.sum()):
        window = candidates[index]
        rows, columns = (length - cells + 1 for length in window.interest.shape)
        interest = cv2.blur(window.interest, (cells, cells), anchor=(0, 0))[:rows, :columns]
        odds = np.maximum(interest, 1e-9).ravel().astype(np.float64) ** 0.7
        place = divmod(int(rng.choice(odds.size, p=odds / odds.sum())), columns)
        top, left = (LATTICE * cell for cell in place)
        yield window.whole, leads, Box(top, left, top + size, left + size)

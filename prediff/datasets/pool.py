"""Training batches, cut from a bounded pool of windows that is renewed as training goes on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from prediff.datasets.windows import Window
from prediff.diffusion.conditioning import latent_coverage, observe
from prediff.networks.context import Observations
from prediff.radar.motion import LATTICE, estimate_motion
from prediff.radar.moving_frame import MovingFrame
from prediff_autoencoder import MAX_RATE, RadarAutoencoder

Item = TypeVar("Item")
FRAME_DROPOUT = 0.06  # teaches the network to do without an older frame


class Batch(NamedTuple):
    """Observations and the future that followed, on the moving canvas."""

    observed: Observations
    latents: Tensor  # (batch, lead, row, column, channel)
    seen: Tensor  # (batch, lead, row, column, 1): 1 where all of a latent's pixels were observed
    rates: Tensor  # (batch, lead, y, x) in mm/h, NaN where not observed


@dataclass(frozen=True)
class EncodedWindow:
    whole: Batch
    interest: np.ndarray  # (row, column): how much there is to learn at each latent

    @property
    def leads(self) -> int:
        return self.whole.latents.shape[1]


def renewed(
    draw: Callable[[], Item], size: int, uses_per_item: float, rng: np.random.Generator
) -> Iterator[list[Item]]:
    """Yield a pool for ever. It starts a quarter full, and then gains or swaps items."""
    pool, owed = [draw() for _ in range(max(size // 4, 1))], 0.0
    while True:
        yield pool
        if len(pool) < size:
            pool.append(draw())
            continue
        owed += 1 / uses_per_item
        while owed >= 1:
            pool[rng.integers(size)], owed = draw(), owed - 1


def frame_crops(pool: list[Window], rng: np.random.Generator, count: int, size: int) -> Tensor:
    """Crops (count, size, size) of single frames, each the wetter of two."""

    def crop() -> np.ndarray:
        frames = pool[rng.integers(len(pool))].past
        top, left = (rng.integers(max(length - size, 0) + 1) for length in frames.shape[1:])
        part = frames[rng.integers(len(frames)), top : top + size, left : left + size]
        return np.pad(part, [(0, size - length) for length in part.shape], constant_values=np.nan)

    return torch.from_numpy(np.stack([max(crop(), crop(), key=np.nansum) for _ in range(count)]))


@torch.no_grad()
def encode_window(window: Window, autoencoder: RadarAutoencoder, smallest: int) -> EncodedWindow:
    """Put a window on a moving canvas at least `smallest` pixels a side."""
    motion, leads = estimate_motion(window.past), len(window.future)
    # Set upstream, the canvas takes in rain from beyond the edge, as it must in a forecast.
    left, top = (-0.7 * leads * motion.velocity.mean(axis=(0, 1))).astype(int)
    height, width = (max(n - n % LATTICE, smallest) for n in window.past.shape[1:])
    canvas = MovingFrame(motion, (top, left), (height, width))
    observed = observe(
        autoencoder, window.past, canvas, leads, window.step_minutes, window.pixel_km
    )
    rates = torch.from_numpy(canvas.align_future(window.future)).to(observed.ground.device)[None]
    seen = (latent_coverage(rates) == 1).float()
    rain = observed.latents[0, -1, ..., 0] + observed.ground[0, ..., 0].mean(0)
    inflow = 1 - observed.coverage[0, -1, ..., 0]
    interest = (rain.clamp_max(3) + 0.03) * (1 + 3 * inflow) * observed.ground[0, ..., 2].mean(0)
    whole = Batch(observed, autoencoder.encode(rates), seen, rates.clamp_max(MAX_RATE).half())
    return EncodedWindow(whole, interest.cpu().numpy())


def latent_crops(
    pool: list[EncodedWindow], rng: np.random.Generator, frames: int, size: int
) -> Batch:
    """Crops `size` pixels a side with the same number of leads, about `frames` frames in all."""
    leads = pool[rng.integers(len(pool))].leads
    candidates = [window for window in pool if window.leads >= leads]
    # Mostly windows of just this length, or the later leads of the long ones would be rare.
    weights = np.array([1.0 if window.leads == leads else 0.15 for window in candidates])
    chosen = rng.choice(len(candidates), max(frames // leads, 1), p=weights / weights.sum())
    crops = [_crop(candidates[index], rng, leads, size // LATTICE) for index in chosen]
    observed, *future = zip(*crops, strict=True)
    stacked = Observations(*map(torch.cat, zip(*observed, strict=True)))
    kept = torch.from_numpy(rng.random(stacked.latents.shape[:2]) > FRAME_DROPOUT)
    kept[:, -1] = True
    kept = kept.to(stacked.latents.device)[..., None, None, None]
    stacked = stacked._replace(latents=stacked.latents * kept, coverage=stacked.coverage * kept)
    latents, seen, rates = map(torch.cat, future)
    return Batch(stacked, latents, seen, rates.float())


def _crop(window: EncodedWindow, rng: np.random.Generator, leads: int, size: int) -> Batch:
    rows, columns = (length - size + 1 for length in window.interest.shape)
    interest = cv2.blur(window.interest, (size, size), anchor=(0, 0))[:rows, :columns]
    odds = np.maximum(interest, 1e-9).ravel().astype(np.float64) ** 0.7
    top, left = divmod(int(rng.choice(odds.size, p=odds / odds.sum())), columns)

    def cut(tensor: Tensor, count: int | None = leads, scale: int = 1) -> Tensor:
        y, x, side = top * scale, left * scale, size * scale
        return tensor[:, :count, y : y + side, x : x + side]

    observed, latents, seen, rates = window.whole
    observed = observed._replace(
        latents=cut(observed.latents, None),
        coverage=cut(observed.coverage, None),
        ground=cut(observed.ground),
    )
    return Batch(observed, cut(latents), cut(seen), cut(rates, scale=LATTICE))

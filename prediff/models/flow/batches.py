"""Training batches of latents, from windows that are encoded once as they join the pool."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prediff.data.pool import Pooled, choose_crops, window_canvas
from prediff.data.windows import Window
from prediff.diffusion.noise import intensity_noise, lead_minutes
from prediff.geometry.boxes import Box
from prediff.geometry.motion import LATTICE, Motion
from prediff.models.flow.conditioning import ground_fields, latent_coverage, observe
from prediff.models.flow.context import Observations
from prediff_autoencoder import MAX_RATE, RadarAutoencoder

FRAME_DROPOUT = 0.06  # teaches the network to do without an older frame


class Batch(NamedTuple):
    """Observations and the future that followed, on the moving canvas."""

    observed: Observations
    latents: Tensor  # (batch, lead, row, column, channel)
    seen: Tensor  # (batch, lead, row, column, 1): 1 where all of a latent's pixels were observed
    rates: Tensor  # (batch, lead, y, x) in mm/h, NaN where not observed


@torch.no_grad()
def encode_window(window: Window, autoencoder: RadarAutoencoder, smallest: int) -> Pooled[Batch]:
    canvas, leads = window_canvas(window, smallest, follows_motion=True), len(window.future)
    observed = observe(
        autoencoder, window.past, canvas, leads, window.step_minutes, window.pixel_km
    )
    if any(window.ground_drift):
        velocity = canvas.motion.velocity + np.array(window.ground_drift, np.float32)
        drifting = replace(canvas, motion=Motion(velocity))
        ground = drifting.passing_over(ground_fields(window.past), leads)
        observed.ground[0, ..., :2] = torch.from_numpy(ground[..., :2])
    rates = torch.from_numpy(canvas.align_future(window.future)).to(observed.ground.device)[None]
    seen = (latent_coverage(rates) == 1).float()
    rain = observed.latents[0, -1, ..., 0] + observed.ground[0, ..., 0].mean(0)
    inflow = 1 - observed.coverage[0, -1, ..., 0]
    interest = (rain.clamp_max(3) + 0.03) * (1 + 3 * inflow) * observed.ground[0, ..., 2].mean(0)
    whole = Batch(observed, autoencoder.encode(rates), seen, rates.clamp_max(MAX_RATE).half())
    return Pooled(whole, leads, interest.cpu().numpy())


def latent_crops(
    pool: Sequence[Pooled[Batch]], rng: np.random.Generator, frames: int, size: int
) -> Batch:
    crops = [_crop(*choice) for choice in choose_crops(pool, rng, frames, size)]
    observed, *future = zip(*crops, strict=True)
    stacked = Observations(*map(torch.cat, zip(*observed, strict=True)))
    kept = torch.from_numpy(rng.random(stacked.latents.shape[:2]) > FRAME_DROPOUT)
    kept[:, -1] = True
    kept = kept.to(stacked.latents.device)[..., None, None, None]
    stacked = stacked._replace(latents=stacked.latents * kept, coverage=stacked.coverage * kept)
    latents, seen, rates = map(torch.cat, future)
    return Batch(stacked, latents, seen, rates.float())


def _crop(whole: Batch, leads: int, box: Box) -> Batch:
    def cut(tensor: Tensor, count: int | None = leads) -> Tensor:
        return tensor[:, :count, *box.coarsened(LATTICE).region]

    observed, latents, seen, rates = whole
    observed = observed._replace(
        latents=cut(observed.latents, None),
        coverage=cut(observed.coverage, None),
        ground=cut(observed.ground),
        surroundings=cut(observed.surroundings),
    )
    return Batch(observed, cut(latents), cut(seen), rates[:, :leads, *box.region])


def draw_noise(shape: torch.Size, step_minutes: Tensor) -> Tensor:
    minutes = lead_minutes(step_minutes, shape[1])
    return intensity_noise(minutes, Box.of(shape[2:]), shape[-1]).draw(shape[0])

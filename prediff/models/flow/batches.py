"""Training batches of the flow family: observations and the future, on the Lagrangian frame."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from prediff.data.pool import Pooled, choose_crops, lagrangian_frame_of
from prediff.data.windows import Window
from prediff.geometry.boxes import Box
from prediff.geometry.motion import LATTICE, read_lattice, to_lattice
from prediff.models.flow.conditioning import ground_fields, observe, observed_share
from prediff.models.flow.context import Observations
from prediff.models.stages import Feed, Schedule
from prediff_autoencoder import MAX_RATE

if TYPE_CHECKING:
    from prediff.models.flow.space import LatentSpace

FRAME_DROPOUT = 0.06  # teaches the network to do without an older frame


class Batch(NamedTuple):
    """Observations and what followed.

    Attributes:
        observed: The denoiser's input.
        rates: The future (batch, lead, y, x) in mm/h, NaN where not observed.
        displacement: As `LatentSpace.displacement` gives it, if the stage encodes.
        latest: The newest frame's mean rain (batch,) in mm/h.
    """

    observed: Observations
    rates: Tensor
    displacement: Tensor
    latest: Tensor

    def seen(self, cell: int) -> Tensor:
        """(batch, lead, row, column, 1): 1 where all of a cell's pixels were observed."""
        return (observed_share(self.rates, cell) == 1).float()

    @property
    def weights(self) -> Tensor:
        """Evens out the errors (batch, lead) of wet and dry crops, and of early and late leads.

        They depend on the past alone, since a weight that knew the future would bias the forecast.
        """
        return (self.latest[:, None] + 0.3) ** -0.75 * (self.observed.minutes / 30) ** -0.25


def crop_feed(space: LatentSpace, encoded: bool) -> Feed:
    """Batches for a stage. Only if it says that they will be `encoded` can they be."""
    return Feed(partial(prepare_window, space, encoded), partial(cut_batch, space))


@torch.no_grad()
def prepare_window(
    space: LatentSpace, encoded: bool, window: Window, schedule: Schedule
) -> Pooled[Batch]:
    frame, leads = lagrangian_frame_of(window, schedule.crop_pixels, True), len(window.future)
    height, width = (size - size % space.layout.cell for size in frame.shape)
    frame = replace(frame, shape=(height, width))
    observed = observe(space, window.past, frame, leads, window.step_minutes, window.pixel_km)
    observed = Observations(*(part.cpu() for part in observed))
    if any(window.ground_drift):
        drifts = np.outer(np.arange(1, leads + 1), window.ground_drift).astype(np.float32)
        path = frame.motion.trace(frame.box, leads)[1:] + drifts[:, None, None]
        ground = read_lattice(ground_fields(window.past), frame.box, path)
        observed.ground[0, ..., :2] = torch.from_numpy(ground[..., :2])
    rates = torch.from_numpy(frame.align_future(window.future)).clamp_max(MAX_RATE)
    moves = (
        space.displacement(observed.newest[0].numpy(), rates)
        if encoded
        else np.empty((leads, 0, 0), np.float32)
    )

    latest = frame.align_past(window.past[-1:])[0]
    inflow, passed = (
        to_lattice(np.isnan(latest).astype(np.float32)),
        observed.ground[0].mean(0).numpy(),
    )
    latest = to_lattice(np.nan_to_num(latest))
    interest = ((np.log1p(2 * latest) + passed[..., 0]).clip(max=3) + 0.03) * passed[..., 2]
    # Where rain drifts in, the rain that it will pass over is the best guess of its size.
    latest = latest + inflow * np.expm1(observed.ground[0, ..., 1].numpy()).mean(0) / 2
    large = ("newest", "smooth", "ground")
    stored = observed._replace(**{name: getattr(observed, name).half() for name in large})
    whole = Batch(
        stored, rates.half()[None], torch.from_numpy(moves)[None], torch.from_numpy(latest)
    )
    return Pooled(whole, leads, interest)


def cut_batch(
    space: LatentSpace,
    pool: Sequence[Pooled[Batch]],
    rng: np.random.Generator,
    schedule: Schedule,
) -> Batch:
    frames, size, count = schedule.batch_frames, schedule.crop_pixels, space.crop_leads
    if count is None:
        chosen = [
            (whole, np.arange(n), box) for whole, n, box in choose_crops(pool, rng, frames, size)
        ]
    else:
        # Neighbouring leads teach nearly the same, so a crop takes one from each part of the hour.
        singles = (next(choose_crops(pool, rng, 1, size)) for _ in range(max(frames // count, 1)))
        chosen = [
            (whole, ((np.arange(count) + rng.random(count)) * n / count).astype(int), box)
            for whole, n, box in singles
        ]
    crops = (space.varied(_crop(space.layout.cell, *each), rng) for each in chosen)
    observed, *future = zip(*crops, strict=True)
    stacked = Observations(*(torch.cat(part) for part in zip(*observed, strict=True)))
    kept = torch.from_numpy(rng.random(stacked.latents.shape[:2]) > FRAME_DROPOUT)
    kept[:, -1] = True
    kept = kept[..., None, None, None]
    stacked = stacked._replace(latents=stacked.latents * kept, coverage=stacked.coverage * kept)
    return Batch(stacked, *(torch.cat(part) for part in future))


def _crop(cell: int, whole: Batch, leads: np.ndarray, box: Box) -> Batch:
    top, left = box.snapped(cell).origin
    box = Box(top, left, top + box.shape[0], left + box.shape[1])
    cells, lattice = box.coarsened(cell).region, box.coarsened(LATTICE).region
    observed, index = whole.observed, torch.from_numpy(leads)
    margins = max(observed.newest.shape[-1] - whole.rates.shape[-1], 0)
    wider = Box(top, left, box.bottom + margins, box.right + margins)
    observed = observed._replace(
        latents=observed.latents[:, :, *cells],
        coverage=observed.coverage[:, :, *cells],
        ground=observed.ground[:, :, *lattice][:, index],
        surroundings=observed.surroundings[:, :, *cells],
        newest=observed.newest[:, *wider.region],
        smooth=observed.smooth[:, :, *wider.coarsened(LATTICE).region],
        minutes=observed.minutes[:, index],
    )
    rates, moves = (
        whole.rates[:, :, *box.region][:, index],
        whole.displacement[:, :, *cells][:, index],
    )
    return Batch(observed, rates, moves, whole.latest[lattice].mean()[None])

"""One block of leads, about an hour: from the last frames to rain in a box of the radar grid."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.conditioning import observe
from prediff.diffusion.model import LatentDiffusion, SamplerName, block_leads
from prediff.diffusion.noise import anchored_white, draw_noise
from prediff.forecasting.situation import Situation
from prediff.networks.context import Context, Observations
from prediff.radar.boxes import Box
from prediff.radar.motion import LATTICE
from prediff.radar.moving_frame import MovingFrame
from prediff_autoencoder import from_log_rain
from prediff_autoencoder.scale import KNEE_RATE, MAX_LOG_RAIN

HALO_PIXELS = 64
EASED_ABOVE = math.log1p(80 / KNEE_RATE)  # 80 mm/h


class Block:
    """The canvas that holds all rain that will reach the box, and the way back to the grid.

    A box's canvas is cut from the whole grid's, with a halo, along the edges of attention windows
    and with the same noise. So tiles give what the whole grid would, and meet without seams.

    Attributes:
        source: The box of the grid from which it needs the past frames.
    """

    def __init__(
        self, model: LatentDiffusion, sampler: SamplerName, situation: Situation, box: Box
    ) -> None:
        self.autoencoder, self.situation, self.box = model.autoencoder, situation, box
        self.network, self.sampler = model.sampling(sampler)
        self.device = self.autoencoder.latent_scale.device
        self.leads = block_leads(situation.step_minutes)

        grid, shape = Box.of(situation.grid.shape), model.spec.denoiser
        patch = LATTICE * shape.latent_multiple
        window = patch * max(level.window for level in (*shape.levels, *shape.context_levels))
        reach = situation.origins(self.leads, grid).snapped(LATTICE)
        self._whole = reach.snapped(patch, reach.origin)
        wanted = situation.origins(self.leads, box).grown(HALO_PIXELS)
        self.canvas = wanted.snapped(window, reach.origin) & self._whole
        margin = int(len(situation.frames) * np.abs(situation.motion.velocity).max())
        self.source = (self.canvas | box).grown(margin).snapped(LATTICE) & grid

        height, width = self.canvas.shape
        places = np.empty((self.leads, *box.shape), np.int64)
        for lead, pixels in enumerate(situation.upstream(self.leads, box)):
            rows = np.clip(pixels[..., 1] - self.canvas.top, 0, height - 1, dtype=np.int32)
            columns = np.clip(pixels[..., 0] - self.canvas.left, 0, width - 1)
            places[lead] = (lead * height + rows) * width + columns
        self._places = torch.from_numpy(places).to(self.device)

    @torch.no_grad()
    def context(self, pasts: list[np.ndarray]) -> Context:
        """From frames (time, y, x) of `source`: one stack for each member, or one for all."""
        situation, canvas = self.situation, self.canvas.within(self.source)
        moving = MovingFrame(situation.motion.crop(self.source), canvas.origin, canvas.shape)
        scales = situation.step_minutes, situation.grid.pixel_km
        each = (observe(self.autoencoder, past, moving, self.leads, *scales) for past in pasts)
        return self.network.context(Observations(*map(torch.cat, zip(*each, strict=True))))

    def noise(self, seed: int, members: range, hour: int) -> Tensor:
        """Each member has a random stream of its own, so batching changes nothing."""
        latents = self.canvas.within(self._whole).coarsened(LATTICE)
        shape = torch.Size((1, self.leads, *latents.shape, len(self.autoencoder.latent_scale)))
        step = torch.tensor([self.situation.step_minutes], device=self.device)
        whites = (partial(anchored_white, (member, hour, seed), self.device) for member in members)
        return torch.cat([draw_noise(shape, step, white, latents.origin) for white in whites])

    def render(self, latents: Tensor) -> Tensor:
        """Rain (member, lead, y, x) in mm/h in the box. Gradients pass through."""
        log_rain = self.autoencoder.reconstruct(latents * self.autoencoder.latent_scale)
        return from_log_rain(_ease_peaks(self._to_grid(log_rain)))

    def render_coarse(self, log_rain: Tensor) -> Tensor:
        """The same from a coarse map of log rain (member, lead, row, column)."""
        return self._to_grid(F.interpolate(from_log_rain(log_rain), self.canvas.shape))

    def _to_grid(self, canvases: Tensor) -> Tensor:
        rain = canvases.flatten(1).gather(1, self._places.flatten().expand(len(canvases), -1))
        return rain.unflatten(1, self._places.shape)


def _ease_peaks(log_rain: Tensor) -> Tensor:
    """Bend the heaviest rain smoothly towards the cap.

    The CRPS that trains the sampler hardly restrains its rarest values, which would pile up there.
    """
    excess = (log_rain - EASED_ABOVE).relu_()
    return log_rain.addcdiv(excess.square(), excess + (MAX_LOG_RAIN - EASED_ABOVE), value=-1)

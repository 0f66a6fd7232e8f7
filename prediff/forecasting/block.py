"""One block of leads, about an hour: from the last frames to rain on the radar grid."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.conditioning import observe
from prediff.diffusion.model import LatentDiffusion, SamplerName, block_leads
from prediff.diffusion.noise import draw_noise
from prediff.forecasting.situation import Situation
from prediff.networks.context import Context, Observations
from prediff.radar.motion import LATTICE
from prediff.radar.moving_frame import MovingFrame
from prediff_autoencoder import from_log_rain


class Block:
    """The canvas that holds all rain that will reach coverage, and the way back to the grid."""

    def __init__(self, model: LatentDiffusion, sampler: SamplerName, situation: Situation) -> None:
        self.autoencoder, self.situation = model.autoencoder, situation
        self.network, self.sampler = model.sampling(sampler)
        self.device = self.autoencoder.latent_scale.device
        self.leads = block_leads(situation.step_minutes)

        upstream = np.stack(list(situation.upstream(self.leads)))
        multiple = LATTICE * model.spec.denoiser.latent_multiple
        (left, width, columns), (top, height, rows) = (
            _span(upstream[..., axis], situation.coverage, multiple) for axis in (0, 1)
        )
        self.canvas = MovingFrame(situation.motion, (top, left), (height, width))
        leads = np.arange(self.leads)[:, None, None]
        self._sources = torch.from_numpy((leads * height + rows) * width + columns).to(self.device)

    @torch.no_grad()
    def context(self, pasts: list[np.ndarray]) -> Context:
        """From frames (time, y, x): one stack for each member, or one for all."""
        step, pixel_km = self.situation.step_minutes, self.situation.grid.pixel_km
        each = (
            observe(self.autoencoder, past, self.canvas, self.leads, step, pixel_km)
            for past in pasts
        )
        observed = Observations(*map(torch.cat, zip(*each, strict=True)))
        return self.network.context(observed)

    def noise(self, seed: int, members: range, hour: int) -> Tensor:
        """Each member has a random stream of its own, so batching changes nothing."""
        rows, columns = (size // LATTICE for size in self.canvas.shape)
        shape = torch.Size((1, self.leads, rows, columns, len(self.autoencoder.latent_scale)))
        step = torch.tensor([self.situation.step_minutes], device=self.device)
        streams = (np.random.SeedSequence([member, hour, seed]) for member in members)
        generators = (
            torch.Generator(self.device).manual_seed(int(s.generate_state(1, np.uint64)[0]))
            for s in streams
        )
        return torch.cat([draw_noise(shape, step, generator) for generator in generators])

    def render(self, latents: Tensor) -> Tensor:
        """Rain (member, lead, y, x) in mm/h on the radar grid. Gradients pass through."""
        return self._to_grid(self.autoencoder.decode(latents))

    def render_coarse(self, log_rain: Tensor) -> Tensor:
        """The same from a coarse map of log rain (member, lead, row, column)."""
        return self._to_grid(F.interpolate(from_log_rain(log_rain), self.canvas.shape))

    def _to_grid(self, canvases: Tensor) -> Tensor:
        rain = canvases.flatten(1).gather(1, self._sources.flatten().expand(len(canvases), -1))
        return rain.unflatten(1, self._sources.shape)


def _span(pixels: np.ndarray, coverage: np.ndarray, multiple: int) -> tuple[int, int, np.ndarray]:
    """Start and length of a canvas axis that holds the covered pixels, and their places on it."""
    first, last = int(pixels.min(axis=0)[coverage].min()), int(pixels.max(axis=0)[coverage].max())
    spare = -(last + 1 - first) % multiple
    start, length = first - spare // 2, last + 1 - first + spare
    return start, length, np.clip(pixels - start, 0, length - 1)

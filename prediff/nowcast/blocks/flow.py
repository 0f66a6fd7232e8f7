"""A block of the flow-matching model."""

import math

import numpy as np
import torch
from torch import Tensor

from prediff.diffusion.noise import times_covariance
from prediff.geometry.motion import LATTICE
from prediff.models.flow.conditioning import observe
from prediff.models.flow.context import Context, Observations
from prediff.models.flow.model import FlowModel, conditioned
from prediff.nowcast.blocks.base import Block, Denoising, Draw, Steer
from prediff_autoencoder.scale import KNEE_RATE, MAX_LOG_RAIN

EASED_ABOVE = math.log1p(80 / KNEE_RATE)  # 80 mm/h
CACHED_LEADS = 3  # Decoding so few at once stays in a CPU's cache.
REACH_KM = 32  # Noise is shifted only up to this scale, which keeps a region's guidance local.


class FlowBlock(Block):
    model: FlowModel

    def context(self, pasts: list[np.ndarray]) -> Context:
        scales = self.inputs.step_minutes, self.inputs.grid.pixel_km
        autoencoder, moving = self.model.autoencoder, self.canvas.moving
        each = (observe(autoencoder, past, moving, self.leads, *scales) for past in pasts)
        network, _ = self.model.sampling(self.sampler)
        return network.context(Observations(*map(torch.cat, zip(*each, strict=True))))

    def sample(self, context: Context, draw: Draw, steer: Steer) -> Tensor:
        autoencoder = self.model.autoencoder
        network, sampler = self.model.sampling(self.sampler)
        at_once = CACHED_LEADS if self.device.type == "cpu" else self.leads

        def render(latents: Tensor) -> Tensor:
            parts = (latents * autoencoder.latent_scale).split(at_once, dim=1)
            return self.rain(torch.cat([autoencoder.reconstruct(p) for p in parts], dim=1), draw)

        def estimate(noisy: Tensor, noise_level: float) -> Tensor:
            level = noisy.new_tensor([noise_level])
            return self.rain(self.model.estimate_log_rain(noisy, level, context), draw)

        denoiser = conditioned(network, context)
        steered = steer(Denoising(denoiser, render, estimate, network.distilled, self._spread))
        noise = self.correlated_noise(draw, LATTICE, len(autoencoder.latent_scale))
        return render(sampler(steered, noise))

    def _to_rate(self, log_rain: Tensor, lead: int) -> Tensor:
        """Bends the heaviest rain smoothly towards the cap, where it would otherwise pile up."""
        excess = (log_rain - EASED_ABOVE).relu_()
        eased = log_rain.addcdiv(excess.square(), excess + (MAX_LOG_RAIN - EASED_ABOVE), value=-1)
        return super()._to_rate(eased, lead)

    def _spread(self, gradient: Tensor) -> Tensor:
        """The gradient times the noise's covariance, evened out by a square root.

        Rain answers the noise exponentially, so a shift that follows the gradient in full piles up
        on the heaviest cells. A flatter one widens the rain instead, and needs a third of the push.
        """
        longest = REACH_KM / (LATTICE * self.inputs.grid.pixel_km)
        direction = times_covariance(gradient, self.inputs.step_minutes, longest)
        size = direction.abs()
        return direction * size.add_(1e-3 * size.max() + 1e-30).rsqrt_()

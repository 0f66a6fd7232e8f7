"""A block of the published PreDiff model."""

import numpy as np
import torch
from torch import Tensor

from prediff.diffusion.discrete import DiscreteSampler
from prediff.diffusion.noise import seeded_generator
from prediff.models.prediff.model import PreDiff
from prediff.nowcast.blocks.base import Block, Denoising, Draw, Steer


class PublishedBlock(Block):
    model: PreDiff

    def context(self, pasts: list[np.ndarray]) -> Tensor:
        return self.model.autoencoder.encode(self.aligned(pasts))

    def sample(self, context: Tensor, draw: Draw, steer: Steer) -> Tensor:
        def render(latents: Tensor) -> Tensor:
            return self.rain(self.model.autoencoder.log_rain(latents), draw)

        def estimate(noisy: Tensor, noise_level: float) -> Tensor:
            return self.rain(self.model.alignment(noisy, noisy.new_tensor([noise_level])), draw)

        generators = [
            seeded_generator((member, draw.hour, draw.seed, *self.box.origin), self.device)
            for member in draw.members
        ]
        shape = (self.leads, *context.shape[2:])
        noise = torch.stack(
            [torch.randn(shape, generator=g, device=self.device) for g in generators]
        )
        sampler = DiscreteSampler(self.sampler, self.model.steps(self.sampler), generators)
        return render(
            sampler(steer(Denoising(self.model.conditioned(context), render, estimate)), noise)
        )

"""Members of any length, block by block, each continuing from its own last frames."""

from collections.abc import Callable

import numpy as np
import torch

from prediff.diffusion.model import LatentDiffusion, SamplerName, conditioned
from prediff.diffusion.sampler import Denoiser
from prediff.forecasting.block import Block
from prediff.forecasting.situation import Situation
from prediff.networks.context import Context

DRY_RATE = 0.05  # mm/h; a past with nothing above this has a dry future
# Given a block's denoiser and context and the blocks before it, returns the denoiser to use.
Steer = Callable[[Denoiser, Context, list[np.ndarray]], Denoiser]


class Rollout:
    def __init__(
        self,
        model: LatentDiffusion,
        sampler: SamplerName,
        situation: Situation,
        leads: int,
        seed: int,
        bfloat16: bool,
    ) -> None:
        self.model, self.situation, self.leads, self.seed = model, situation, leads, seed
        self.block, self._bfloat16 = Block(model, sampler, situation), bfloat16
        self._dry = not (situation.frames > DRY_RATE).any()
        with self._autocast():
            self._first_context = self.block.context([situation.frames])

    @torch.no_grad()
    def members(self, numbers: range, steer: Steer | None = None) -> np.ndarray:
        """Rain (member, lead, y, x) in mm/h."""
        block, situation = self.block, self.situation
        if self._dry:
            return np.zeros((len(numbers), self.leads, *situation.grid.shape), np.float32)
        blocks: list[np.ndarray] = []
        context, pasts = self._first_context, [situation.frames] * len(numbers)
        with self._autocast():
            for hour in range(-(-self.leads // block.leads)):
                if hour:
                    latest = np.where(situation.coverage, blocks[-1], np.nan)
                    pasts = [
                        np.concatenate(p)[-len(p[0]) :] for p in zip(pasts, latest, strict=True)
                    ]
                    context = block.context(pasts)
                denoiser = conditioned(block.network, context)
                if steer:
                    denoiser = steer(denoiser, context, blocks)
                latents = block.sampler(denoiser, block.noise(self.seed, numbers, hour))
                blocks.append(block.render(latents).cpu().numpy())
        return (np.concatenate(blocks, axis=1) if len(blocks) > 1 else blocks[0])[:, : self.leads]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.block.device.type, torch.bfloat16, enabled=self._bfloat16)

"""Members of any length, block by block, each continuing from its own last frames."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from prediff.diffusion.model import LatentDiffusion, SamplerName, conditioned
from prediff.diffusion.sampler import Denoiser
from prediff.forecasting.block import Block
from prediff.forecasting.situation import Situation
from prediff.networks.context import Context
from prediff.radar.boxes import Box

DRY_RATE = 0.05  # mm/h; a past with nothing above this has a dry future
# Given a block, its denoiser and context, and the rain before it, returns the denoiser to use.
Steer = Callable[[Block, Denoiser, Context, list[np.ndarray]], Denoiser]


class Rollout:
    """The members in a box that has some coverage."""

    def __init__(
        self,
        model: LatentDiffusion,
        sampler: SamplerName,
        situation: Situation,
        box: Box,
        leads: int,
        seed: int,
        bfloat16: bool,
    ) -> None:
        self.model, self.situation, self.box = model, situation, box
        self.leads, self.seed, self._bfloat16 = leads, seed, bfloat16
        # Each block must cover all that the next one reads.
        self.blocks = [Block(model, sampler, situation, box)]
        while len(self.blocks) * self.blocks[0].leads < leads:
            later = self.blocks[0]
            needed = later.source | later.box
            self.blocks.insert(
                0, later if needed == later.box else Block(model, sampler, situation, needed)
            )
        self._past = situation.frames[(..., *self.blocks[0].source.region)]
        self._dry = not (self._past > DRY_RATE).any()

    @torch.no_grad()
    def members(self, numbers: range, steer: Steer | None = None) -> np.ndarray:
        """Rain (member, lead, y, x) in mm/h."""
        if self._dry:
            return np.zeros((len(numbers), self.leads, *self.box.shape), np.float32)
        done: list[np.ndarray] = []
        with torch.autocast(self.blocks[0].device.type, torch.bfloat16, enabled=self._bfloat16):
            context = self._first_context
            for hour, block in enumerate(self.blocks):
                denoiser = conditioned(block.network, context)
                if steer:
                    denoiser = steer(block, denoiser, context, done)
                latents = block.sampler(denoiser, block.noise(self.seed, numbers, hour))
                rain = block.render(latents).cpu().numpy()
                done.append(rain[(..., *self.box.within(block.box).region)])
                if hour + 1 < len(self.blocks):
                    context = self._continued(rain, block.box, self.blocks[hour + 1])
        return (np.concatenate(done, axis=1) if len(done) > 1 else done[0])[:, : self.leads]

    @cached_property
    def _first_context(self) -> Context:
        return self.blocks[0].context([self._past])

    def _continued(self, rain: np.ndarray, box: Box, block: Block) -> Context:
        """The next block's context. If a block is shorter than that, the oldest frames are gaps."""
        frames, source = len(self._past), block.source
        latest = rain[(slice(None), slice(-frames, None), *source.within(box).region)]
        pasts = np.full((len(rain), frames, *source.shape), np.nan, np.float32)
        np.copyto(
            pasts[:, -latest.shape[1] :], latest, where=self.situation.coverage[source.region]
        )
        return block.context(list(pasts))

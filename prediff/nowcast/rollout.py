"""Members of any length, block by block, each continuing from its own last frames."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from prediff.diffusion.sampler import Denoiser
from prediff.geometry.boxes import Box
from prediff.models.base import Kind, Model
from prediff.nowcast.blocks.base import Block, Denoising, Draw
from prediff.nowcast.blocks.earthformer import EarthformerBlock
from prediff.nowcast.blocks.flow import FlowBlock
from prediff.nowcast.blocks.published import PublishedBlock
from prediff.nowcast.inputs import NowcastInput

BLOCK_TYPES: dict[Kind, type[Block]] = {
    "flow": FlowBlock,
    "earthformer": EarthformerBlock,
    "prediff": PublishedBlock,
}
DRY_RATE = 0.05  # mm/h; a past with nothing above this has a dry future
# Given the rain of the earlier blocks and a block's denoising, returns the denoiser to use.
Steering = Callable[[list[np.ndarray], Denoising], Denoiser]


def unsteered(before: list[np.ndarray], denoising: Denoising) -> Denoiser:
    return denoising.denoiser


class Rollout:
    """The members in a box that has some coverage."""

    def __init__(
        self,
        model: Model,
        sampler: str,
        inputs: NowcastInput,
        box: Box,
        leads: int,
        seed: int,
        bfloat16: bool,
    ) -> None:
        self.model, self.inputs, self.box = model, inputs, box
        self.leads, self.seed, self._bfloat16 = leads, seed, bfloat16
        # Each block must cover all that the next one reads.
        block = partial(BLOCK_TYPES[model.kind], model, sampler, inputs)
        self.blocks = [block(box)]
        while len(self.blocks) * self.blocks[0].leads < leads:
            later = self.blocks[0]
            needed = later.canvas.source | later.box
            self.blocks.insert(0, later if needed == later.box else block(needed))
        self._past = inputs.frames[(..., *self.blocks[0].canvas.source.region)]
        self._dry = not (self._past > DRY_RATE).any()

    @torch.no_grad()
    def members(self, numbers: range, steering: Steering = unsteered) -> np.ndarray:
        """Rain (member, lead, y, x) in mm/h."""
        if self._dry:
            return np.zeros((len(numbers), self.leads, *self.box.shape), np.float32)
        done: list[np.ndarray] = []
        with torch.autocast(self.blocks[0].device.type, torch.bfloat16, enabled=self._bfloat16):
            context = self._first_context
            for hour, block in enumerate(self.blocks):
                draw = Draw(self.seed, numbers, hour)
                rain = block.sample(context, draw, partial(steering, done)).cpu().numpy()
                done.append(rain[(..., *self.box.within(block.box).region)])
                if hour + 1 < len(self.blocks):
                    context = self._continued(rain, block.box, self.blocks[hour + 1])
        return (np.concatenate(done, axis=1) if len(done) > 1 else done[0])[:, : self.leads]

    @cached_property
    def _first_context(self) -> Any:
        return self.blocks[0].context([self._past])

    def _continued(self, rain: np.ndarray, box: Box, block: Block) -> Any:
        """The next block's context. If a block is shorter than that, the oldest frames are gaps."""
        frames, source = len(self._past), block.canvas.source
        latest = rain[(slice(None), slice(-frames, None), *source.within(box).region)]
        pasts = np.full((len(rain), frames, *source.shape), np.nan, np.float32)
        np.copyto(pasts[:, -latest.shape[1] :], latest, where=self.inputs.coverage[source.region])
        return block.context(list(pasts))

"""PreDiff's alignment network (Gao et al. 2023): estimates the rain from noisy latents."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from prediff.networks.context import Context
from prediff.networks.denoiser import standardise
from prediff.networks.unet import Level, Stage, merge_patches, split_patches


@dataclass(frozen=True)
class AlignmentShape:
    """The first level has 4x4 latents in a token, and each further one halves rows and columns."""

    levels: tuple[Level, ...] = (Level(48, down=2, up=0, pattern="time_window"),)


class AlignmentNetwork(nn.Module):
    """A cuboid encoder, much cheaper to take gradients through than the denoiser and decoder.

    It gives a coarse map for each lead, not one number, so that it serves any region.
    """

    def __init__(self, shape: AlignmentShape) -> None:
        super().__init__()
        widths = [level.width for level in shape.levels]
        self.stem = nn.Linear(16 * 3, widths[0])
        self.noise_input = nn.Linear(1, widths[0])
        self.stages = nn.ModuleList(Stage(level, 0, level.down) for level in shape.levels)
        self.coarsen = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.head = nn.Linear(widths[-1], 4 ** len(widths))
        nn.init.zeros_(self.head.weight)

    def forward(self, noisy: Tensor, noise_level: Tensor, context: Context) -> Tensor:
        """The mean log rain (batch, lead, row / 2, column / 2) of each 2x2 latents."""
        t = noise_level.reshape(-1, 1, 1, 1, 1)
        mean, deviation = context.mean[..., :1], context.deviation[..., :1]
        guess = mean + deviation * standardise(noisy[..., :1], t, mean, deviation)
        inputs = merge_patches(torch.cat(torch.broadcast_tensors(guess, mean, deviation), dim=-1))
        tokens = self.stages[0](self.stem(merge_patches(inputs)) + self.noise_input(t))
        for coarsen, stage in zip(self.coarsen, list(self.stages)[1:], strict=True):
            tokens = stage(coarsen(merge_patches(tokens)))
        change = self.head(tokens)
        for _ in self.stages:
            change = split_patches(change)
        return inputs[..., ::3].mean(-1) + change[..., 0]

"""PreDiff's alignment network (Gao et al. 2023): estimates the rain from noisy latents."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from prediff.nn.unet import Level, Stack, merge_patches, split_patches


@dataclass(frozen=True)
class AlignmentConfig:
    """Each level after the first halves the rows and columns."""

    levels: tuple[Level, ...] = (Level(48, down=2, up=0, pattern="time_window"),)


class AlignmentNetwork(nn.Module):
    """A cuboid encoder, much cheaper to take gradients through than the denoiser and decoder.

    It gives a coarse map for each lead, not one number, so that it serves any region. A token of
    the first level holds 2 ** `merges` latents a side.
    """

    def __init__(self, shape: AlignmentConfig, channels: int, merges: int) -> None:
        super().__init__()
        self.merges, self.splits = merges, merges + len(shape.levels) - 2
        widths = [level.width for level in shape.levels]
        self.stem = nn.Linear(4**merges * channels, widths[0])
        self.noise_input = nn.Linear(1, widths[0])
        self.stages = nn.ModuleList(Stack(level, 0, level.down) for level in shape.levels)
        self.coarsen = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.head = nn.Linear(widths[-1], 4**self.splits)
        nn.init.zeros_(self.head.weight)

    def forward(self, latents: Tensor, noise_level: Tensor) -> Tensor:
        """One number (batch, lead, row / 2, column / 2) for each 2x2 latents."""
        for _ in range(self.merges):
            latents = merge_patches(latents)
        level = self.noise_input(noise_level.reshape(-1, 1, 1, 1, 1))
        tokens = self.stages[0](self.stem(latents) + level)
        for coarsen, stage in zip(self.coarsen, list(self.stages)[1:], strict=True):
            tokens = stage(coarsen(merge_patches(tokens)))
        output = self.head(tokens)
        for _ in range(self.splits):
            output = split_patches(output)
        return output[..., 0].float()

"""PreDiff's networks over noisy latents (Gao et al. 2023): the denoiser and alignment network."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prediff.diffusion.discrete import NOISE_LEVELS
from prediff.nn.alignment import AlignmentConfig
from prediff.nn.cuboids import pattern_cuboids
from prediff.nn.unet import Level, Stack, merge_patches, normalise, split_patches

PUBLISHED_LEVELS = tuple(
    Level(width, down=4, up=4, pattern="axial", heads=4, expansion=4, convolution=False)
    for width in (256, 512)
)


@dataclass(frozen=True)
class DenoiserConfig:
    """`down` and `up` count rounds: a residual convolution, then each cuboid of the pattern."""

    context_frames: int = 7
    levels: tuple[Level, ...] = PUBLISHED_LEVELS

    def __post_init__(self) -> None:
        if not self.levels or not all(level.pattern for level in self.levels):
            raise ValueError("there must be at least one level, and each needs a pattern")
        if self.context_frames < 2:
            raise ValueError("context_frames must be at least 2")


class JoinedUNet(nn.Module):
    """Predicts the noise in latents (batch, lead, row, column, channel), joined to the past's."""

    def __init__(self, shape: DenoiserConfig, channels: int, dropout: float) -> None:
        super().__init__()
        widths = [level.width for level in shape.levels]
        timing = 4 * widths[0]
        self.timing = _Timing(widths[0] // 2, timing)
        self.stem = nn.Linear(channels + 1, widths[0])
        self.first = _Residual(widths[0], timing)
        self.down = nn.ModuleList(_Rounds(lv, lv.down, timing, dropout) for lv in shape.levels)
        self.up = nn.ModuleList(_Rounds(lv, lv.up, timing, dropout) for lv in shape.levels)
        self.coarsen = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.refine = nn.ModuleList(nn.Linear(b, 4 * a) for a, b in pairwise(widths))
        self.head = nn.Linear(widths[0], channels)
        nn.init.zeros_(self.head.weight)

    def forward(self, noisy: Tensor, timestep: Tensor, past: Tensor) -> Tensor:
        """A `timestep` or `past` of one serves a whole batch."""
        timing = self.timing(timestep)
        observed = F.pad(past, (0, 1), value=1).expand(len(noisy), -1, -1, -1, -1)
        tokens = self.first(self.stem(torch.cat([observed, F.pad(noisy, (0, 1))], dim=1)), timing)

        skips = []
        for depth, rounds in enumerate(self.down):
            if depth:
                tokens = self.coarsen[depth - 1](merge_patches(tokens))
            skips.append(tokens := rounds(tokens, timing))
        for depth in reversed(range(len(skips))):
            if depth < len(self.refine):
                tokens = skips[depth] + split_patches(self.refine[depth](tokens))
            tokens = self.up[depth](tokens, timing)
        return self.head(normalise(tokens[:, past.shape[1] :])).float()


class NoisyEncoder(nn.Module):
    """The released alignment network, the first half of a small denoiser, with a map as its output.

    It is called as `AlignmentNetwork` is, and a level's `down` counts layers as it does there.
    """

    def __init__(self, shape: AlignmentConfig, channels: int, dropout: float) -> None:
        super().__init__()
        widths = [level.width for level in shape.levels]
        timing, self.splits = 4 * widths[0], len(widths) - 2
        self.timing = _Timing(widths[0] // 2, timing)
        self.stem = nn.Linear(channels, widths[0])
        self.first = _Residual(widths[0], timing)
        self.residuals = nn.ModuleList(_Residual(width, timing) for width in widths)
        self.stages = nn.ModuleList(Stack(level, 0, level.down, dropout) for level in shape.levels)
        self.coarsen = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.head = nn.Linear(widths[-1], 4**self.splits)
        nn.init.zeros_(self.head.weight)

    def forward(self, latents: Tensor, noise_level: Tensor) -> Tensor:
        distances = (NOISE_LEVELS.to(noise_level) - noise_level[:, None]).abs()
        timing = self.timing(distances.argmin(1))
        tokens = self.first(self.stem(latents), timing)
        for depth, (residual, stage) in enumerate(zip(self.residuals, self.stages, strict=True)):
            if depth:
                tokens = self.coarsen[depth - 1](merge_patches(tokens))
            tokens = stage(residual(tokens, timing))
        output = self.head(normalise(tokens))
        for _ in range(self.splits):
            output = split_patches(output)
        return output[..., 0].float()


class _Timing(nn.Sequential):
    """An embedding (batch, 1, 1, 1, width) of timesteps, from waves of many frequencies."""

    def __init__(self, waves: int, width: int) -> None:
        super().__init__(nn.Linear(2 * waves, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.waves = waves

    def forward(self, timestep: Tensor) -> Tensor:
        phases = timestep[:, None] * torch.logspace(0, -4, self.waves, device=timestep.device)
        return super().forward(torch.cat([phases.cos(), phases.sin()], dim=-1))[:, None, None, None]


class _Rounds(nn.Module):
    """As published, all rounds of a level share one residual convolution."""

    stages: Sequence[Stack]

    def __init__(self, level: Level, count: int, timing: int, dropout: float) -> None:
        super().__init__()
        cuboids = len(pattern_cuboids(level.pattern or "axial"))
        self.residual = _Residual(level.width, timing)
        self.stages = nn.ModuleList(Stack(level, 0, cuboids, dropout) for _ in range(count))  # type: ignore[assignment]

    def forward(self, tokens: Tensor, timing: Tensor) -> Tensor:
        for stage in self.stages:
            tokens = stage(self.residual(tokens, timing))
        return tokens


class _Residual(nn.Module):
    """Two convolutions over time and space, with the noise level added between them."""

    def __init__(self, width: int, timing: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv3d(width, width, 3, padding=1) for _ in range(2))
        self.timing = nn.Linear(timing, width)
        nn.init.zeros_(self.second.weight)
        for layer in (self.first, self.second):  # With channels last, neither copies its input.
            layer.to(memory_format=torch.channels_last_3d)

    def forward(self, tokens: Tensor, timing: Tensor) -> Tensor:
        def convolve(layer: nn.Module, values: Tensor) -> Tensor:
            return layer(F.silu(normalise(values)).movedim(-1, 1)).movedim(1, -1)

        return tokens + convolve(self.second, convolve(self.first, tokens) + self.timing(timing))

"""PreDiff's denoiser (Gao et al. 2023): a U-Net over past and noisy latents, joined along time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
    """Predicts the noise in latents (batch, lead, row, column, channel)."""

    def __init__(self, shape: DenoiserConfig, channels: int, dropout: float) -> None:
        super().__init__()
        widths = [level.width for level in shape.levels]
        self.wave_count, timing = widths[0] // 2, 4 * widths[0]
        self.timing = nn.Sequential(
            nn.Linear(2 * self.wave_count, timing), nn.SiLU(), nn.Linear(timing, timing), nn.SiLU()
        )
        self.stem = nn.Linear(channels + 1, widths[0])
        self.first = _Residual(widths[0], timing)
        self.down = nn.ModuleList(_Rounds(lv, lv.down, timing, dropout) for lv in shape.levels)
        self.up = nn.ModuleList(_Rounds(lv, lv.up, timing, dropout) for lv in shape.levels)
        self.coarsen = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.refine = nn.ModuleList(nn.Linear(b, 4 * a) for a, b in pairwise(widths))
        self.head = nn.Linear(widths[0], channels)
        nn.init.zeros_(self.head.weight)
        for module in self.modules():  # With channels last, no convolution copies its input.
            if isinstance(module, nn.Conv3d):
                module.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, noisy: Tensor, timestep: Tensor, past: Tensor) -> Tensor:
        """A `timestep` or `past` of one serves a whole batch."""
        frequencies = torch.logspace(0, -4, self.wave_count, device=noisy.device)
        phases = timestep[:, None] * frequencies
        timing = self.timing(torch.cat([phases.cos(), phases.sin()], dim=-1))[:, None, None, None]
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

    def forward(self, tokens: Tensor, timing: Tensor) -> Tensor:
        def convolve(layer: nn.Module, values: Tensor) -> Tensor:
            return layer(F.silu(normalise(values)).movedim(-1, 1)).movedim(1, -1)

        return tokens + convolve(self.second, convolve(self.first, tokens) + self.timing(timing))

"""The part of the denoiser that reads the observations, once for all members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from prediff.nn.embedding import EMBEDDING_WIDTH, embedding, lead_features, scale_features
from prediff.nn.unet import CuboidUNet, Level, Stack, merge_patches, split_patches

GROUND_CHANNELS = 3
SURROUNDING_CHANNELS = 27
SMALLEST_DEVIATION = 0.02


class Observations(NamedTuple):
    """What is known at the start time, on a grid of latents that moves with the rain."""

    latents: Tensor  # (batch, frame, row, column, channel), oldest first
    coverage: Tensor  # (batch, frame, row, column, 1), the share of pixels observed
    ground: Tensor  # (batch, lead, row, column, 3), what was seen where each cell will be
    surroundings: Tensor  # (batch, 1, row, column, 27), rain and its trends further around
    step_minutes: Tensor  # (batch,)
    pixel_km: Tensor  # (batch,)


@dataclass(frozen=True)
class Context:
    """A Gaussian first guess of the future latents, and features for each level of the network."""

    mean: Tensor
    deviation: Tensor
    features: list[Tensor]


class LeadAdapter(nn.Module):
    """Makes features for each lead from features of the start time."""

    def __init__(self, width: int, output_width: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(EMBEDDING_WIDTH, 2 * width)
        self.output = nn.Linear(width, output_width)

    def forward(self, features: Tensor, leads: Tensor) -> Tensor:
        scale, shift = self.modulation(leads).chunk(2, dim=-1)
        return self.output(torch.addcmul(shift, features, 1 + scale))


class ContextEncoder(nn.Module):
    def __init__(
        self,
        channels: int,
        frames: int,
        levels: Sequence[Level],
        output_widths: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        fine = output_widths[0]
        self.stem = nn.Linear(4 * frames * (channels + 1), levels[0].width)
        self.surroundings_input = nn.Linear(SURROUNDING_CHANNELS, levels[0].width, bias=False)
        self.scale_embedding = embedding(2)
        self.scale_inputs = nn.ModuleList(nn.Linear(EMBEDDING_WIDTH, lv.width) for lv in levels)
        self.unet = CuboidUNet(levels, dropout)
        self.lead_embedding = embedding(6)
        self.adapters = nn.ModuleList(
            LeadAdapter(level.width, width)
            for level, width in zip(levels, output_widths, strict=True)
        )
        self.ground_input = nn.Linear(4 * GROUND_CHANNELS, fine)
        self.lead_stage = Stack(Level(fine), first=0, count=1, dropout=dropout)
        self.head = nn.Linear(fine, 4 * 3 * channels)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, observed: Observations) -> Context:
        latents = observed.latents
        step, scales = scale_features(observed.step_minutes, observed.pixel_km)
        scale = self.scale_embedding(scales)[:, None, None, None]
        leads = self.lead_embedding(lead_features(step, scales, observed.ground.shape[1]))

        frames = torch.cat([latents, 1 - observed.coverage], dim=-1)
        tokens = self.stem(merge_patches(rearrange(frames, "b t h w c -> b 1 h w (t c)")))
        tokens = tokens + self.surroundings_input(observed.surroundings[:, :, ::2, ::2])
        levels = self.unet(tokens, [project(scale) for project in self.scale_inputs])
        features = [adapt(x, leads) for adapt, x in zip(self.adapters, levels, strict=True)]
        ground = self.ground_input(merge_patches(observed.ground))
        features[0] = self.lead_stage(features[0] + ground)

        change, persistence, spread = (
            split_patches(part).float() for part in self.head(features[0]).chunk(3, dim=-1)
        )
        mean = torch.addcmul(change, persistence.sigmoid(), latents[:, -1:])
        return Context(mean, nn.functional.softplus(2 * spread) + SMALLEST_DEVIATION, features)

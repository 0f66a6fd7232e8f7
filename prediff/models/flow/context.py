"""The part of the denoiser that reads the observations, once for all members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from prediff.geometry.motion import LATTICE
from prediff.nn.embedding import EMBEDDING_WIDTH, embedding, lead_features, scale_features
from prediff.nn.unet import CuboidUNet, Level, Stack, merge_patches, split_patches

GROUND_CHANNELS = 3
SURROUNDING_CHANNELS = 27
SMALLEST_DEVIATION = 0.02


@dataclass(frozen=True)
class LatentLayout:
    """The sizes of an autoencoder's latents.

    Attributes:
        cell: Pixels a side of one latent.
        channels: Channels of a future latent.
        observed_channels: Channels that describe a past frame. The first is its mean log rain.
        feature_channels: How many of those, from the first, describe that frame alone.
        persistent: Whether the newest frame's description is a fair guess of the future latents.
    """

    cell: int
    channels: int
    observed_channels: int
    feature_channels: int
    persistent: bool = False


class Observations(NamedTuple):
    """What is known at the start time, on the Lagrangian frame.

    Attributes:
        latents: The past, (batch, frame, row, column, channel), oldest first.
        coverage: The share of pixels observed, (batch, frame, row, column, 1).
        ground: What was seen where the rain will be, (batch, lead, y / 4, x / 4, 3).
        surroundings: Rain and its trends further around, (batch, 1, row, column, 27).
        newest: The newest frame (batch, y, x) with a margin, if the decoder needs it.
        smooth: Smooth fields (batch, channel, y / 4, x / 4) that go with it.
        minutes: The leads, (batch, lead).
        step_minutes: The time between frames, (batch,).
        pixel_km: The side of a pixel, (batch,).
    """

    latents: Tensor
    coverage: Tensor
    ground: Tensor
    surroundings: Tensor
    newest: Tensor
    smooth: Tensor
    minutes: Tensor
    step_minutes: Tensor
    pixel_km: Tensor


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
        layout: LatentLayout,
        frames: int,
        levels: Sequence[Level],
        output_widths: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        fine, self.layout = output_widths[0], layout
        self.stem = nn.Linear(4 * frames * (layout.observed_channels + 1), levels[0].width)
        self.surroundings_input = nn.Linear(SURROUNDING_CHANNELS, levels[0].width, bias=False)
        self.scale_embedding = embedding(2)
        self.scale_inputs = nn.ModuleList(nn.Linear(EMBEDDING_WIDTH, lv.width) for lv in levels)
        self.unet = CuboidUNet(levels, dropout)
        self.lead_embedding = embedding(6)
        self.adapters = nn.ModuleList(
            LeadAdapter(level.width, width)
            for level, width in zip(levels, output_widths, strict=True)
        )
        self.ground_input = nn.Linear((2 * layout.cell // LATTICE) ** 2 * GROUND_CHANNELS, fine)
        self.lead_stage = Stack(Level(fine), first=0, count=1, dropout=dropout)
        self.head = nn.Linear(fine, 4 * (2 + layout.persistent) * layout.channels)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, observed: Observations) -> Context:
        latents = observed.latents
        step, scales = scale_features(observed.step_minutes, observed.pixel_km)
        scale = self.scale_embedding(scales)[:, None, None, None]
        counts = observed.minutes / observed.step_minutes[:, None]
        leads = self.lead_embedding(lead_features(step, scales, counts))

        frames = torch.cat([latents, 1 - observed.coverage], dim=-1)
        tokens = self.stem(merge_patches(rearrange(frames, "b t h w c -> b 1 h w (t c)")))
        tokens = tokens + self.surroundings_input(observed.surroundings[:, :, ::2, ::2])
        levels = self.unet(tokens, [project(scale) for project in self.scale_inputs])
        features = [adapt(x, leads) for adapt, x in zip(self.adapters, levels, strict=True)]
        ground = self.ground_input(merge_patches(observed.ground, 2 * self.layout.cell // LATTICE))
        features[0] = self.lead_stage(features[0] + ground)

        outputs = self.head(features[0]).chunk(2 + self.layout.persistent, dim=-1)
        mean, *persistence, spread = (split_patches(part).float() for part in outputs)
        if persistence:
            mean = torch.addcmul(mean, persistence[0].sigmoid(), latents[:, -1:])
        return Context(mean, nn.functional.softplus(2 * spread) + SMALLEST_DEVIATION, features)

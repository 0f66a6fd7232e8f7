"""Earthformer as a model of rain: one field, or a mean and a deviation for each pixel."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.geometry.motion import LATTICE
from prediff.models.base import Geometry, Model, ModelConfig
from prediff.models.earthformer.network import Earthformer, NetworkConfig
from prediff_autoencoder import to_log_rain

SMALLEST_DEVIATION = 0.02


@dataclass(frozen=True)
class EarthformerConfig(ModelConfig):
    """The `head` gives the mean rate, the mean of log rain (which is linear in SEVIR's codes),
    or a normal distribution of log rain whose negative part is dry.
    """

    network: NetworkConfig = NetworkConfig()
    head: Literal["mean", "log_mean", "heteroscedastic"] = "mean"
    follows_motion: bool = True


class EarthformerModel(Model):
    kind = "earthformer"
    config_type = EarthformerConfig
    spec: EarthformerConfig

    def __init__(self, spec: EarthformerConfig) -> None:
        shape = spec.network
        patch = math.lcm(shape.patch_pixels, LATTICE)
        window = patch * max(level.window for level in shape.levels)
        geometry = Geometry(shape.context_frames, patch, window, spec.follows_motion)
        super().__init__(spec, geometry, shape.levels[0].width)
        self.deterministic = spec.head != "heteroscedastic"
        self.samplers = ("mean",) if self.deterministic else ("normal",)
        self.network = Earthformer(shape, 2, 2 if self.deterministic else 3, spec.dropout)

    def forward(
        self, past: Tensor, leads: int, step_minutes: Tensor, pixel_km: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Log rain (batch, lead, y, x) and its deviation, from frames (batch, time, y, x)."""
        frames = _inputs(past)
        outputs = self.network(frames, leads, step_minutes, pixel_km).float()
        change, persistence, *spread = outputs.unbind(-1)
        # Tokens are too coarse to carry the newest frame's detail, so it has a way around them.
        mean = torch.addcmul(change, persistence.sigmoid(), frames[:, -1:, ..., 0])
        return mean, F.softplus(spread[0]) + SMALLEST_DEVIATION if spread else None

    def features(self, rates: Tensor) -> Tensor:
        return self.network.stem(_inputs(rates.nan_to_num(0.0)))


def _inputs(rates: Tensor) -> Tensor:
    return torch.stack([to_log_rain(rates), rates.isnan().float()], dim=-1)

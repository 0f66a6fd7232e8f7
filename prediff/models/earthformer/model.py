"""Earthformer as a model of rain: one field, or a mean and a deviation for each pixel."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.noise import intensity_noise, lead_minutes
from prediff.geometry.motion import LATTICE
from prediff.models.base import Model
from prediff.models.block import Block, Draw, Geometry
from prediff.models.earthformer.config import EarthformerConfig, EarthformerRecipe
from prediff.models.earthformer.losses import earthformer_loss
from prediff.models.earthformer.network import Earthformer
from prediff.models.stages import Stage, sequences
from prediff_autoencoder import to_log_rain

SMALLEST_DEVIATION = 0.02
NOISE_CELL_PIXELS = 2  # Interpolated from these cells, the correlated noise has a variance of 1.


class EarthformerModel(Model):
    """An encoder-decoder of cuboid attention (Gao et al. 2022) that gives all leads at once."""

    kind = "earthformer"
    recipe = EarthformerRecipe()
    config: EarthformerConfig

    def __init__(self, config: EarthformerConfig) -> None:
        shape = config.network
        patch = math.lcm(shape.patch_pixels, LATTICE)
        window = patch * max(level.window for level in shape.levels)
        geometry = Geometry(shape.context_frames, patch, window, config.follows_motion)
        super().__init__(config, geometry, shape.levels[0].width)
        self.deterministic = config.head != "heteroscedastic"
        self.samplers = ("mean",) if self.deterministic else ("normal",)
        self.network = Earthformer(shape, 2, 2 if self.deterministic else 3, config.dropout)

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

    def condition(self, pasts: np.ndarray, block: Block) -> tuple[Tensor, Tensor | None]:
        return self(block.align(pasts), block.leads, *block.scales)

    def sample(self, condition: tuple[Tensor, Tensor | None], block: Block, draw: Draw) -> Tensor:
        """The head describes each pixel alone. Correlated noise makes coherent members of that."""
        mean, deviation = condition
        if deviation is not None:
            minutes, cells = (
                lead_minutes(block.scales[0], block.leads),
                block.part.coarsened(NOISE_CELL_PIXELS),
            )
            noise = intensity_noise(minutes, cells, 1, self.calibration.spread)
            coarse = noise.colour(noise.white(draw.streams))[..., 0]
            mean = mean.addcmul(
                deviation, F.interpolate(coarse, None, NOISE_CELL_PIXELS, "bilinear")
            )
        return self.to_rain(mean, block, draw)

    def stages(self, recipe: EarthformerRecipe) -> list[Stage]:
        loss = partial(earthformer_loss, self)
        return [Stage("earthformer", self.network, loss, sequences(self.geometry))]

    def features(self, rates: Tensor) -> Tensor:
        return self.network.stem(_inputs(rates.nan_to_num(0.0)))


def _inputs(rates: Tensor) -> Tensor:
    return torch.stack([to_log_rain(rates), rates.isnan().float()], dim=-1)

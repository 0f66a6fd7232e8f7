"""A block of Earthformer."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from prediff.models.earthformer.model import EarthformerModel
from prediff.nowcast.blocks.base import Block, Draw, Steer

NOISE_CELL_PIXELS = 2  # Interpolated from these cells, the correlated noise has a variance of 1.


class EarthformerBlock(Block):
    """The head describes each pixel alone. Correlated noise makes coherent members of that."""

    model: EarthformerModel

    def context(self, pasts: list[np.ndarray]) -> tuple[Tensor, Tensor | None]:
        past = self.aligned(pasts)
        scales = past.new_tensor([[self.inputs.step_minutes], [self.inputs.grid.pixel_km]])
        return self.model(past, self.leads, *scales)

    def sample(self, context: tuple[Tensor, Tensor | None], draw: Draw, steer: Steer) -> Tensor:
        mean, deviation = context
        if deviation is None:
            return self.rain(mean, draw)
        noise = self.correlated_noise(draw, NOISE_CELL_PIXELS, channels=1)[..., 0]
        noise = F.interpolate(noise, scale_factor=NOISE_CELL_PIXELS, mode="bilinear")
        return self.rain(mean.addcmul(deviation, noise), draw)

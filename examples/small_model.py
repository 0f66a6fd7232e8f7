"""A model family from outside prediff: `kind: small_model:SmallModel` in a training config."""

from dataclasses import dataclass

import torch
from torch import nn

from prediff.diffusion.noise import seeded_generator
from prediff.models.base import Model, ModelConfig
from prediff.models.stages import Recipe, Schedule, Stage, sequences
from prediff.nn.functional import weighted_mean
from prediff_autoencoder import to_log_rain


@dataclass(frozen=True)
class SmallConfig(ModelConfig):
    width: int = 32


@dataclass(frozen=True)
class SmallRecipe(Recipe):
    kind: str = "small_model:SmallModel"
    model: SmallConfig = SmallConfig()
    fit: Schedule = Schedule(share=1, learning_rate=3e-3, batch_frames=24, crop_pixels=32)


class SmallModel(Model):
    """Learns how each pixel of log rain changes as it moves, and gives each member its own gain."""

    recipe = SmallRecipe()

    def __init__(self, config):
        super().__init__(config)
        frames, width = self.geometry.context_frames, config.width
        layers = nn.Linear(frames, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        self.network = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, past, leads):
        log_rain = to_log_rain(past)
        change = self.network(log_rain.movedim(1, -1)).movedim(-1, 1)
        return log_rain[:, -1:] + change * torch.linspace(0.1, 1, leads).to(past)[:, None, None]

    def condition(self, pasts, block):
        return self(block.align(pasts), block.leads)

    def sample(self, condition, block, draw):
        streams = [seeded_generator(key, torch.device("cpu")) for key in draw.streams]
        gains = torch.stack([1 + 0.1 * torch.randn(1, 1, 1, generator=each) for each in streams])
        return self.to_rain(condition * gains.to(condition), block, draw)

    def loss(self, batch):
        error = self(batch.past, batch.future.shape[1]) - to_log_rain(batch.future)
        return {"loss": weighted_mean(error.square(), batch.future.isfinite().float())}

    def stages(self, recipe):
        return [Stage("fit", self.network, self.loss, sequences(self.geometry))]

"""The baselines as a family: its config, its forecast and its loss."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from prediff.data.pool import Frames
from prediff.geometry.motion import LATTICE
from prediff.models.base import Model, ModelConfig
from prediff.models.baselines.networks import ConvLSTM, UNet
from prediff.models.block import Block, Draw, Geometry
from prediff.models.stages import Recipe, Schedule, Stage, sequences
from prediff.nn.functional import weighted_mean
from prediff_autoencoder import to_log_rain


@dataclass(frozen=True)
class BaselineConfig(ModelConfig):
    """A baseline's shape.

    Attributes:
        network: "unet" or "convlstm".
        widths: The channels of each level, finest first.
        context_frames: How many past frames it reads.
        follows_motion: Whether it works on the Lagrangian frame. The paper's use the fixed grid.
    """

    network: Literal["unet", "convlstm"] = "unet"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = (16, 32, 64, 96)
    context_frames: Annotated[int, Field(ge=2)] = 4
    follows_motion: bool = False

    def __post_init__(self) -> None:
        if self.dropout:
            raise ValueError("the baselines have no dropout")


@dataclass(frozen=True)
class BaselineRecipe(Recipe):
    """One stage, `baseline`."""

    kind: str = "baseline"
    model: BaselineConfig = BaselineConfig()
    baseline: Schedule = Schedule(1, 2e-3, 48, 96)


class BaselineModel(Model):
    """One field of rain, trained by the squared error of log rain, as VIL is in the paper."""

    kind = "baseline"
    recipe = BaselineRecipe()
    deterministic = True

    def __init__(self, config: BaselineConfig) -> None:
        patch = math.lcm(2 ** len(config.widths), LATTICE)
        frames, widths = config.context_frames, config.widths
        super().__init__(config, Geometry(frames, patch, patch, config.follows_motion))
        self.network = UNet(frames, widths) if config.network == "unet" else ConvLSTM(widths)

    def forward(self, past: Tensor, leads: int) -> Tensor:
        """Log rain (batch, lead, y, x) from frames (batch, time, y, x) in mm/h."""
        planes = torch.stack([to_log_rain(past), past.isnan().float()], dim=2)
        return self.network(planes, leads).float()

    def condition(self, pasts: np.ndarray, block: Block) -> Tensor:
        return self(block.align(pasts), block.leads)

    def sample(self, condition: Tensor, block: Block, draw: Draw) -> Tensor:
        return self.to_rain(condition, block, draw)

    def stages(self, recipe: BaselineRecipe) -> list[Stage]:
        return [Stage("baseline", self.network, self._loss, sequences(self.geometry))]

    def _loss(self, batch: Frames) -> dict[str, Tensor]:
        error = self(batch.past, batch.future.shape[1]) - to_log_rain(batch.future)
        return {"loss": weighted_mean(error.square(), batch.future.isfinite().float())}

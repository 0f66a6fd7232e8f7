"""What every trained model has, whatever its networks."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from prediff.models.calibration import Calibration
from prediff.models.novelty import NoveltyDetector
from prediff.nn.unet import Block

Kind = Literal["flow", "earthformer", "prediff"]
MAX_BLOCK_LEADS = 15


def block_leads(step_minutes: float) -> int:
    """How many leads are generated together: an hour's, and longer forecasts roll forward."""
    return min(math.ceil(60 / step_minutes), MAX_BLOCK_LEADS)


@dataclass(frozen=True)
class ModelConfig:
    """The settings that own no weights, which fine-tuning may therefore change."""

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    motion_spread_kmh: Annotated[float, Field(ge=0, le=50)] = 0.0


@dataclass(frozen=True)
class Geometry:
    """A model's canvas: its sides divide by `patch`, and attention windows are `window` pixels."""

    context_frames: int
    patch: int
    window: int
    follows_motion: bool


class Model(nn.Module, ABC):
    kind: ClassVar[Kind]
    config_type: ClassVar[type[ModelConfig]]
    samplers: tuple[str, ...]  # the default first
    deterministic = False

    def __init__(self, spec: Any, geometry: Geometry, feature_channels: int) -> None:
        super().__init__()
        self.config, self.geometry, self.calibration = spec, geometry, Calibration()
        self.novelty = NoveltyDetector(feature_channels)

    @abstractmethod
    def features(self, rates: Tensor) -> Tensor:
        """The encoder's view (frame, row, column, channel) of frames (frame, y, x) in mm/h."""

    @property
    def device(self) -> torch.device:
        return self.novelty.limit.device

    def with_frozen_dropout(self, draw: int) -> Self:
        """One draw of Monte Carlo dropout, as a model of its own."""
        model, generator = copy.deepcopy(self), torch.Generator().manual_seed(draw)
        for block in model.modules():
            if isinstance(block, Block):
                block.freeze_dropout(generator)
        return model

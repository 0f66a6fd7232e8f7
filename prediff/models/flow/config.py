"""The flow family's config and recipe."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat

from prediff.diffusion.sampler import FlowSampler
from prediff.models.base import ModelConfig
from prediff.models.flow.denoiser import DenoiserConfig
from prediff.models.stages import AutoencoderSchedule, Recipe, Schedule, Share
from prediff.nn.alignment import AlignmentConfig
from prediff_autoencoder import AutoencoderConfig


@dataclass(frozen=True)
class FlowConfig(ModelConfig):
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    denoiser: DenoiserConfig = DenoiserConfig()
    alignment: AlignmentConfig = AlignmentConfig()
    multistep: FlowSampler = FlowSampler((1.0, 0.96, 0.87, 0.7, 0.44, 0.13), order=2)
    distilled: FlowSampler = FlowSampler((1.0,))

    def __post_init__(self) -> None:
        if not 0 < len(self.alignment.levels) < len(self.denoiser.levels):
            raise ValueError("alignment needs at least one level, and fewer than the denoiser")


@dataclass(frozen=True)
class DistillationSchedule(Schedule):
    teacher_share: Share = 0.15
    teacher_weight: NonNegativeFloat = 0.15
    fairness: Share = 1.0


@dataclass(frozen=True)
class FlowRecipe(Recipe):
    kind: str = "flow"
    model: FlowConfig = FlowConfig()
    autoencoder: AutoencoderSchedule = AutoencoderSchedule(0.04, 4e-3, 32, 64, weight_decay=0)
    denoiser: Schedule = Schedule(0.33, 2e-3, 96, 128)
    distillation: DistillationSchedule = DistillationSchedule(0.61, 8e-4, 64, 128)
    alignment: Schedule = Schedule(0.02, 3e-3, 64, 128)

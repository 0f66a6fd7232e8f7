"""How a model family says what to train: its recipe and its stages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from prediff.data.pool import align_window, frame_crops, sequence_crops
from prediff.data.windows import Augmentation, Window
from prediff.hardware import Precision
from prediff.models.base import ModelConfig
from prediff.models.block import Geometry
from prediff.models.calibration import Calibration

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class DataConfig:
    protocol: Literal["radar", "sevir", "sevir-lr"] = "radar"
    validation_dates: tuple[date, ...] = ()
    validation_share: Share = 0.1
    units: str | None = None
    variable: str | None = None
    augmentation: Augmentation = "full"
    window_pixels: PositiveInt = 384
    pool_windows: PositiveInt = 128
    steps_per_window: PositiveFloat = 4
    validation_batches: PositiveInt = 16
    workers: NonNegativeInt = 0
    cache_gb: NonNegativeFloat = 4


@dataclass(frozen=True)
class Schedule:
    """A stage ends when it has used its `share` of the minutes, or after `steps` if sooner."""

    share: PositiveFloat
    learning_rate: PositiveFloat
    batch_frames: PositiveInt
    crop_pixels: PositiveInt
    steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.03


@dataclass(frozen=True)
class AutoencoderSchedule(Schedule):
    kl_weight: NonNegativeFloat = 1e-3


@dataclass(frozen=True)
class Recipe:
    """What every `kind` of model has. Each adds its own `model` and a schedule for each stage."""

    kind: str
    model: ModelConfig
    minutes: PositiveFloat = 60
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    optimizer: Literal["muon", "adamw"] = "muon"
    checkpoint_minutes: NonNegativeFloat = 3
    fine_tune_rate: PositiveFloat = 0.2
    accumulation: PositiveInt = 1
    gradient_checkpointing: bool = False
    calibration: Calibration = Calibration()
    data: DataConfig = DataConfig()


@dataclass(frozen=True)
class Feed:
    """How windows of radar become a stage's batches, all on the CPU.

    Training takes the feed from a CPU copy of the model, made as the stage begins. So `prepare` may
    use the networks of earlier stages, also in a worker process and when the model is on a GPU.

    Attributes:
        prepare: The costly work, done once as a window joins the pool.
        cut: Draws a batch from the pool. It is a tensor, or tuples of tensors.
        reuse: How many times longer than usual a window stays in the pool.
    """

    prepare: Callable[[Window, Schedule], Any]
    cut: Callable[[Sequence[Any], np.random.Generator, Schedule], Any]
    reuse: float = 1


# Crops (batch, y, x) of single frames in mm/h. Their steps are quick, so windows are used longer.
FRAMES = Feed(
    lambda window, _: window,
    lambda pool, rng, schedule: frame_crops(pool, rng, schedule.batch_frames, schedule.crop_pixels),
    reuse=10,
)


def sequences(geometry: Geometry) -> Feed:
    """Batches of `prediff.data.pool.Frames`: the past and the future on the Lagrangian frame."""
    return Feed(
        lambda window, plan: align_window(window, plan.crop_pixels, geometry.follows_motion),
        lambda pool, rng, plan: sequence_crops(pool, rng, plan.batch_frames, plan.crop_pixels),
    )


@dataclass(frozen=True)
class Stage:
    """One part of a model's training.

    Attributes:
        name: Its key in the recipe, which holds its `Schedule`.
        network: The weights that it trains.
        loss: From a batch to named terms, of which `loss` is minimised.
        feed: Makes its batches.
        crop_multiple: What `crop_pixels` must divide by; by default the model's patch.
        fine_tuned: Whether fine-tuning runs it too.
        start: Sets the first weights of a model that is trained from scratch.
        finish: Gets training batches, and may measure things with the final weights.
        sampler: The named sampler that shows its progress in pictures; by default the model's.
    """

    name: str
    network: nn.Module
    loss: Callable[[Any], dict[str, Tensor]]
    feed: Feed
    crop_multiple: int | None = None
    fine_tuned: bool = True
    start: Callable[[], object] = lambda: None
    finish: Callable[[Iterable[Any]], object] = lambda batches: None
    sampler: str | None = None

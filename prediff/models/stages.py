"""How a model family says what to train: its recipe and its stages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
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
    """Which data is trained on, and how it is read.

    Attributes:
        protocol: "radar" for any radar files, or a published protocol for a SEVIR folder.
        validation_dates: The days (UTC) to hold out.
        validation_share: The share of days to hold out if the data has none of those.
        units: The files' units, if they state none or the wrong ones.
        variable: The variable to read, if there are several.
        augmentation: "turns" only turns and mirrors; "full" also changes scale, step and intensity;
            None changes nothing.
        window_pixels: The longest side of a window.
        pool_windows: How many prepared windows are kept in memory to cut batches from.
        steps_per_window: The steps after which a new window replaces the pool's oldest.
        pools: How many pools share those windows and take turns. With several, the workers keep
            them and cut the batches too.
        validation_batches: The batches of each validation loss.
        workers: The processes that prepare windows; with 0, training does so between steps.
        cache_gb: The memory for decoded frames.
        verdict_windows: The most windows on which a fine-tuned model and its base are scored.
    """

    protocol: Literal["radar", "sevir", "sevir-lr"] = "radar"
    validation_dates: tuple[date, ...] = ()
    validation_share: Share = 0.1
    units: str | None = None
    variable: str | None = None
    augmentation: Augmentation | None = "full"
    window_pixels: PositiveInt = 384
    pool_windows: PositiveInt = 128
    steps_per_window: PositiveFloat = 4
    pools: PositiveInt = 1
    validation_batches: PositiveInt = 16
    workers: NonNegativeInt = 0
    cache_gb: NonNegativeFloat = 4
    verdict_windows: NonNegativeInt = 24


@dataclass(frozen=True)
class Schedule:
    """How long and how fast one stage trains.

    Attributes:
        share: Its part of the recipe's minutes, relative to the other stages' shares.
        learning_rate: The peak rate, which falls over the last 70% of the stage.
        batch_frames: About how many frames a batch has to predict or encode.
        crop_pixels: The side of a batch's crops.
        steps: Ends the stage early.
        weight_decay: As in AdamW.
        patience: Keeps the weights of the checkpoint with the lowest validation loss, and ends the
            stage once this many later ones have not been lower.
    """

    share: PositiveFloat
    learning_rate: PositiveFloat
    batch_frames: PositiveInt
    crop_pixels: PositiveInt
    steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.03
    patience: PositiveInt | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class AutoencoderSchedule(Schedule):
    """`kl_weight` weights the divergence of the latents from a standard normal."""

    kl_weight: NonNegativeFloat = 1e-3


@dataclass(frozen=True)
class Recipe:
    """A training config. Each family adds its own `model`, and a `Schedule` for each stage.

    Attributes:
        kind: The family's name, or "module:Class".
        model: The model's config.
        minutes: The time budget of all stages.
        seed: Fixes the first weights, the windows and the noise.
        precision: "auto" is bfloat16 where the hardware has it.
        optimizer: "muon" for weight matrices with AdamW for the rest, or "adamw" alone.
        checkpoint_minutes: The time between checkpoints, each with a validation loss.
        fine_tune_rate: Multiplies the learning rates when fine-tuning.
        accumulation: The batches that each process averages in a step.
        gradient_checkpointing: Saves memory by computing each block twice.
        log_with: Trackers of accelerate, such as "tensorboard".
        calibration: A correction of members, to save with the model.
        data: Which data is trained on.
    """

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
    log_with: str | tuple[str, ...] = ()
    calibration: Calibration = Calibration()
    data: DataConfig = DataConfig()


@dataclass(frozen=True)
class Feed:
    """How windows of radar become a stage's batches, all on the CPU.

    Training takes the feed from a CPU copy of the model, made as the stage begins. So `prepare` may
    use the networks of earlier stages, also in a worker process and when the model is on a GPU.

    Attributes:
        prepare: The costly work, done once as a window joins the pool.
        cut: Draws a batch from the pool. It is a tensor, or tuples of tensors. Those of float16
            reach the loss as float32.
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

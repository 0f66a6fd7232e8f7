"""What all recipes share: the data, the devices, the time budget and the record of stages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn

from prediff.data.archive import Split
from prediff.data.pool import Frames, Item, align_window, frame_crops, renewed, sequence_crops
from prediff.data.windows import Augmentation, Window, draw_window
from prediff.errors import InputError
from prediff.hardware import choose_device, uses_bfloat16
from prediff.io.readers.files import Paths
from prediff.models.base import Model
from prediff.networks import unet
from prediff.training.checkpoint import Progress
from prediff.training.config import Schedule, TrainingConfig
from prediff.training.curves import write_curves
from prediff.training.data import open_splits
from prediff.training.loop import Stage, fit

CALIBRATION_BATCHES = 32
MOST_NOVELTY_WINDOWS = 600


class Run:
    def __init__(
        self,
        config: TrainingConfig,
        model: Model,
        data: Paths,
        folder: Path,
        device: str,
        *,
        fine_tuning: bool,
    ) -> None:
        self.config, self.folder, self.fine_tuning = config, folder, fine_tuning
        self.accelerator = _accelerator(device)
        self.model = model.to(self.accelerator.device).eval().requires_grad_(False)
        if config.gradient_checkpointing:
            model.apply(_checkpoint_gradients)
        self._progress: dict[str, Progress] = {}
        self._schedules: dict[str, Schedule] = {}
        self.training, self.validation, self._held_out = open_splits(
            config.data, data, model.geometry.context_frames
        )

    def plan(
        self, stages: Sequence[str], autoencoder_stages: Sequence[str] = (), frame_patch: int = 1
    ) -> None:
        """Name the stages that will share the minutes, and check their crops before any runs."""
        patches = dict.fromkeys(() if self.fine_tuning else autoencoder_stages, frame_patch)
        for name, patch in (patches | dict.fromkeys(stages, self.model.geometry.patch)).items():
            self._schedules[name] = getattr(self.config, name)
            if self._schedules[name].crop_pixels % patch:
                raise InputError(f"{name}.crop_pixels must be a multiple of {patch}")

    def fit(
        self,
        name: str,
        network: nn.Module,
        objective: Callable[[Any], dict[str, Tensor]],
        batches: Callable[[Schedule, Split, np.random.Generator], Iterator[Any]],
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        config, schedule = self.config, self._schedules[name]
        if self.fine_tuning:
            rate = schedule.learning_rate * config.fine_tune_rate
            schedule = replace(schedule, learning_rate=rate)

        @cache
        def validation() -> list[Any]:
            count = config.data.validation_batches if self.validation.runs else 0
            return list(islice(batches(schedule, self.validation, np.random.default_rng(0)), count))

        def report(progress: Progress) -> None:
            write_curves(self._progress | {name: progress}, self.folder)

        shares = sum(each.share for each in self._schedules.values())
        seconds = 60 * config.minutes * schedule.share / shares
        training = partial(batches, schedule, self.training)
        self._progress[name] = fit(
            Stage(name, network, objective, training, validation, schedule, seconds, finish),
            self.accelerator,
            self.folder / "checkpoints" / f"{name}.safetensors",
            seed=config.seed,
            bfloat16=uses_bfloat16(config.precision, self.accelerator.device),
            accumulation=config.accumulation,
            checkpoint_seconds=60 * config.checkpoint_minutes,
            on_checkpoint=report,
        )

    def pools(
        self,
        prepare: Callable[[Window], Item],
        split: Split,
        rng: np.random.Generator,
        reuse: float = 1,
    ) -> Iterator[list[Item]]:
        """The batches of one step each have a pool, and those share `pool_windows`."""
        data, augmentation, size = self.config.data, None, self.config.data.pool_windows
        if split is self.training:
            augmentation = data.augmentation
            size = max(size // (self.config.accumulation * self.accelerator.num_processes), 1)
        draw = partial(self._window, split, rng, augmentation)
        return renewed(lambda: prepare(draw()), size, reuse * data.steps_per_window, rng)

    def frame_batches(
        self, schedule: Schedule, split: Split, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        # These steps take a tenth of the time of the others, and so does reading for them.
        for pool in self.pools(lambda window: window, split, rng, reuse=10):
            crops = frame_crops(pool, rng, schedule.batch_frames, schedule.crop_pixels)
            yield crops.to(self.accelerator.device)

    def sample_frames(self, schedule: Schedule) -> Tensor:
        batches = self.frame_batches(schedule, self.training, np.random.default_rng(0))
        return torch.cat(list(islice(batches, CALIBRATION_BATCHES)))

    def sequence_batches(
        self, schedule: Schedule, split: Split, rng: np.random.Generator
    ) -> Iterator[Frames]:
        size, moving = schedule.crop_pixels, self.model.geometry.follows_motion
        for pool in self.pools(lambda window: align_window(window, size, moving), split, rng):
            crops = sequence_crops(pool, rng, schedule.batch_frames, size)
            yield Frames(*(part.to(self.accelerator.device) for part in crops))

    def fit_novelty(self) -> None:
        """The limit comes from holding out each producer, or else each third of the runs."""
        rng, data, runs = (
            np.random.default_rng(self.config.seed),
            self.config.data,
            self.training.runs,
        )
        groups = [
            [run for run in runs if run.producer == name]
            for name in sorted({run.producer for run in runs})
        ]
        if len(groups) < 3:
            groups = [runs[first::3] or runs for first in range(3)]
        count = -(-min(4 * data.pool_windows, MOST_NOVELTY_WINDOWS) // len(groups))

        def pasts(split: Split) -> Iterator[np.ndarray]:
            return (self._window(split, rng, data.augmentation).past for _ in range(count))

        self.model.novelty.fit(self.model.features, [pasts(Split.balanced(g)) for g in groups])

    def record(self) -> dict[str, Any]:
        credits = {tuple(run.series.newest.credit.items()) for run in self.training.runs}
        return {
            "config": {key: value for key, value in asdict(self.config).items() if key != "model"},
            "validation_dates": self._held_out,
            "data": [dict(credit) for credit in sorted(credits) if credit],
            "stages": {name: progress.history[-1] for name, progress in self._progress.items()},
        }

    def _window(
        self, split: Split, rng: np.random.Generator, augmentation: Augmentation | None
    ) -> Window:
        frames, size = self.model.geometry.context_frames, self.config.data.window_pixels
        return draw_window(split, rng, frames, size, augmentation)


def _accelerator(device_name: str) -> Accelerator:
    device = choose_device(device_name)
    return Accelerator(
        mixed_precision="no",  # accelerate would fix it for the process, so the loop autocasts.
        cpu=device.type == "cpu",
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def _checkpoint_gradients(module: Any) -> None:
    if isinstance(module, unet.Stage):
        module.gradient_checkpointing = True
    elif hasattr(module, "enable_gradient_checkpointing"):  # as diffusers' networks have
        module.enable_gradient_checkpointing()

"""What all recipes share: the data, the devices, the time budget and the record of stages."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import send_to_device

from prediff.data.archive import Split
from prediff.data.pool import renewed
from prediff.data.windows import Augmentation, Window, draw_window
from prediff.errors import InputError
from prediff.hardware import choose_device, uses_bfloat16
from prediff.io.readers.files import Paths
from prediff.models.base import Model
from prediff.models.stages import Feed, Recipe, Schedule, Stage
from prediff.nn import unet
from prediff.training.checkpoint import Progress
from prediff.training.curves import write_curves
from prediff.training.data import open_splits
from prediff.training.loop import Job, fit

CALIBRATION_BATCHES = 32
MOST_NOVELTY_WINDOWS = 600


class Run:
    def __init__(
        self,
        config: Recipe,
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

    def fit_stages(self) -> None:
        """Check every stage's crops, then run the stages, which share the minutes."""
        stages = [s for s in self.model.stages(self.config) if s.fine_tuned or not self.fine_tuning]
        for stage in stages:
            self._schedules[stage.name] = getattr(self.config, stage.name)
            multiple = stage.crop_multiple or self.model.geometry.patch
            if self._schedules[stage.name].crop_pixels % multiple:
                raise InputError(f"{stage.name}.crop_pixels must be a multiple of {multiple}")
        for stage in stages:
            if not self.fine_tuning:
                stage.start()
            self._fit(stage)

    def _fit(self, stage: Stage) -> None:
        name, batches = stage.name, partial(self._batches, stage.feed)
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

        def finish() -> None:
            stage.finish(islice(training(np.random.default_rng(0)), CALIBRATION_BATCHES))

        self._progress[name] = fit(
            Job(name, stage.network, stage.loss, training, validation, schedule, seconds, finish),
            self.accelerator,
            self.folder / "checkpoints" / f"{name}.safetensors",
            seed=config.seed,
            bfloat16=uses_bfloat16(config.precision, self.accelerator.device),
            accumulation=config.accumulation,
            checkpoint_seconds=60 * config.checkpoint_minutes,
            on_checkpoint=report,
        )

    def _batches(
        self, feed: Feed, schedule: Schedule, split: Split, rng: np.random.Generator
    ) -> Iterator[Any]:
        """The batches of one step each have a pool, and those share `pool_windows`."""
        data, augmentation, size = self.config.data, None, self.config.data.pool_windows
        if split is self.training:
            augmentation = data.augmentation
            size = max(size // (self.config.accumulation * self.accelerator.num_processes), 1)

        def draw() -> Any:
            return feed.prepare(self._window(split, rng, augmentation), schedule)

        for pool in renewed(draw, size, feed.reuse * data.steps_per_window, rng):
            yield send_to_device(feed.cut(pool, rng, schedule), self.accelerator.device)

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
    if isinstance(module, unet.Stack):
        module.gradient_checkpointing = True
    elif hasattr(module, "enable_gradient_checkpointing"):  # as diffusers' networks have
        module.enable_gradient_checkpointing()

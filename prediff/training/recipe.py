"""From a radar archive to a model folder: autoencoder, denoiser, distillation, alignment."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from prediff.datasets.archive import Split
from prediff.datasets.pool import Batch, encode_window, frame_crops, latent_crops, renewed
from prediff.datasets.windows import Window, draw_window
from prediff.diffusion.folder import CONFIG_FILE, load_model, save_model
from prediff.diffusion.model import LatentDiffusion
from prediff.errors import InputError
from prediff.hardware import choose_device, keep_freed_memory, uses_bfloat16
from prediff.radar.motion import LATTICE
from prediff.radar.readers.files import Paths
from prediff.training.checkpoint import Progress
from prediff.training.config import Schedule, TrainingConfig
from prediff.training.curves import write_curves
from prediff.training.data import open_splits
from prediff.training.distillation import distillation_loss
from prediff.training.loop import Stage, fit
from prediff.training.objectives import alignment_loss, flow_matching_loss
from prediff_autoencoder import autoencoder_loss

CALIBRATION_BATCHES = 32


def train(
    config: TrainingConfig,
    data: Paths,
    folder: str | Path,
    *,
    base: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
) -> None:
    """Train a model on the radar files in `data` and save it in `folder`.

    With `base`, fine-tune that model: its shape and autoencoder are kept.
    """
    folder = Path(folder)
    checkpoints = folder / "checkpoints"
    if not resume and ((folder / CONFIG_FILE).exists() or any(checkpoints.glob("*.safetensors"))):
        raise InputError(f"{folder}: holds a model or a run; add --resume or choose another folder")
    if resume and (folder / CONFIG_FILE).exists() and not checkpoints.exists():
        raise InputError(f"{folder}: holds a model but no checkpoints; fine-tune it with --from")
    keep_freed_memory()
    torch.manual_seed(config.seed)
    model = LatentDiffusion(config.model) if base is None else load_model(base)[0]
    config = replace(config, model=model.spec)
    _check_crops(config)
    recipe = _Recipe(config, model, data, folder, _accelerator(config, device), base is not None)

    if base is None:
        recipe.train_autoencoder()
    recipe.train_denoiser()
    if base is None:
        model.distilled.load_state_dict(model.denoiser.state_dict())
    recipe.distil()
    recipe.train_alignment()
    if recipe.accelerator.is_main_process:
        save_model(model, folder, recipe.record() | {"base": base})


class _Recipe:
    def __init__(
        self,
        config: TrainingConfig,
        model: LatentDiffusion,
        data: Paths,
        folder: Path,
        accelerator: Accelerator,
        fine_tuning: bool,
    ) -> None:
        self.config, self.folder, self.accelerator = config, folder, accelerator
        self.model = model.to(accelerator.device).requires_grad_(False)
        self.fine_tuning = fine_tuning
        self.progress: dict[str, Progress] = {}
        self.training, self.validation, self.held_out = open_splits(config, data)

    def train_autoencoder(self) -> None:
        autoencoder, schedule = self.model.autoencoder, self.config.autoencoder
        objective = partial(autoencoder_loss, autoencoder, kl_weight=schedule.kl_weight)

        def calibrate() -> None:
            batches = self._frame_batches(schedule, self.training, np.random.default_rng(0))
            autoencoder.calibrate(torch.cat(list(islice(batches, CALIBRATION_BATCHES))))

        self._fit("autoencoder", autoencoder, objective, self._frame_batches, schedule, calibrate)

    def train_denoiser(self) -> None:
        objective = partial(flow_matching_loss, self.model)
        self._fit(
            "denoiser", self.model.denoiser, objective, self._latent_batches, self.config.denoiser
        )

    def distil(self) -> None:
        schedule = self.config.distillation
        objective = partial(distillation_loss, self.model, schedule=schedule)
        self._fit("distillation", self.model.distilled, objective, self._latent_batches, schedule)

    def train_alignment(self) -> None:
        objective = partial(alignment_loss, self.model)
        self._fit(
            "alignment",
            self.model.alignment,
            objective,
            self._latent_batches,
            self.config.alignment,
        )

    def record(self) -> dict[str, Any]:
        credits = {tuple(run.series.newest.credit.items()) for run in self.training.runs}
        return {
            "config": {key: value for key, value in asdict(self.config).items() if key != "model"},
            "validation_dates": self.held_out,
            "data": [dict(credit) for credit in sorted(credits) if credit],
            "stages": {name: progress.history[-1] for name, progress in self.progress.items()},
        }

    def _fit(
        self,
        name: str,
        network: nn.Module,
        objective: Callable[[Any], dict[str, Tensor]],
        batches: Callable[[Schedule, Split, np.random.Generator], Iterator[Any]],
        schedule: Schedule,
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        config = self.config
        shares = config.denoiser.share + config.distillation.share + config.alignment.share
        if self.fine_tuning:
            schedule = replace(
                schedule, learning_rate=schedule.learning_rate * config.fine_tune_rate
            )
        else:
            shares += config.autoencoder.share

        @cache
        def validation() -> list[Any]:
            count = config.data.validation_batches if self.validation.runs else 0
            return list(islice(batches(schedule, self.validation, np.random.default_rng(0)), count))

        def report(progress: Progress) -> None:
            write_curves(self.progress | {name: progress}, self.folder)

        seconds = 60 * config.minutes * schedule.share / shares
        training = partial(batches, schedule, self.training)
        self.progress[name] = fit(
            Stage(name, network, objective, training, validation, schedule, seconds, finish),
            self.accelerator,
            self.folder / "checkpoints" / f"{name}.safetensors",
            seed=config.seed,
            checkpoint_seconds=60 * config.checkpoint_minutes,
            on_checkpoint=report,
        )

    def _window(self, split: Split, rng: np.random.Generator) -> Window:
        frames, size = self.model.spec.denoiser.context_frames, self.config.data.window_pixels
        return draw_window(split, rng, frames, size, augment=split is self.training)

    def _frame_batches(
        self, schedule: Schedule, split: Split, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        data = self.config.data
        # These steps take a tenth of the time of the others, and so does reading for them.
        pools = renewed(
            partial(self._window, split, rng), data.pool_windows, 10 * data.steps_per_window, rng
        )
        for pool in pools:
            crops = frame_crops(pool, rng, schedule.batch_frames, schedule.crop_pixels)
            yield crops.to(self.accelerator.device)

    def _latent_batches(
        self, schedule: Schedule, split: Split, rng: np.random.Generator
    ) -> Iterator[Batch]:
        data, size = self.config.data, schedule.crop_pixels
        pools = renewed(
            lambda: encode_window(self._window(split, rng), self.model.autoencoder, size),
            data.pool_windows,
            data.steps_per_window,
            rng,
        )
        for pool in pools:
            yield latent_crops(pool, rng, schedule.batch_frames, size)


def _accelerator(config: TrainingConfig, device_name: str) -> Accelerator:
    device = choose_device(device_name)
    mixed = uses_bfloat16(config.precision, device)
    return Accelerator(mixed_precision="bf16" if mixed else "no", cpu=device.type == "cpu")


def _check_crops(config: TrainingConfig) -> None:
    patch = LATTICE * config.model.denoiser.latent_multiple
    for name, multiple in (
        ("autoencoder", 4 * LATTICE),
        ("denoiser", patch),
        ("distillation", patch),
        ("alignment", patch),
    ):
        if getattr(config, name).crop_pixels % multiple:
            raise InputError(f"{name}.crop_pixels must be a multiple of {multiple}")

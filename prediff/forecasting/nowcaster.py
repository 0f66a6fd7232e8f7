"""The trained model as a forecaster."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import torch

from prediff.diffusion.folder import load_model
from prediff.diffusion.model import LatentDiffusion, SamplerName
from prediff.diffusion.sampler import Denoiser
from prediff.errors import InputError
from prediff.forecasting.block import Block
from prediff.forecasting.forecaster import Forecaster
from prediff.forecasting.situation import Situation
from prediff.hardware import Precision, choose_device, keep_freed_memory, uses_bfloat16

STEP_MINUTES = (2, 20)
PIXEL_KM = (0.2, 6)
DRY_RATE = 0.05  # mm/h; a past with nothing above this has a dry future
GPU_BATCH_PIXELS = 2**26


class Nowcaster(Forecaster):
    """A latent diffusion model that turns the last radar frames into an ensemble."""

    def __init__(
        self,
        model: LatentDiffusion,
        *,
        name: str = "unsaved",
        checksum: str = "",
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        sampler: SamplerName = "distilled",
        batch_size: int | None = None,
    ) -> None:
        if sampler not in get_args(SamplerName):
            raise InputError(f"sampler must be {' or '.join(get_args(SamplerName))}, not {sampler}")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        self.device = choose_device(device)
        self.bfloat16 = uses_bfloat16(precision, self.device)
        self.model, self.name, self.checksum = model.to(self.device), name, checksum
        self.sampler, self.batch_size = sampler, batch_size
        self.context_frames = model.spec.denoiser.context_frames
        keep_freed_memory()

    @classmethod
    def from_pretrained(cls, name: str | Path = "default", **options: Any) -> Self:
        """Load "default", a model folder or a Hugging Face id.

        Options:
            device: "auto" (CUDA where present), "cpu", "cuda:1", ...
            precision: "auto" (bfloat16 where the hardware has it), "float32" or "bfloat16".
            sampler: "distilled", or the slower "multistep" that it was distilled from.
            batch_size: Members made at once; by default one on a CPU, and more on a GPU.
        """
        model, manifest = load_model(name)
        label = (
            Path(name).resolve().name if name != "default" and Path(name).is_dir() else str(name)
        )
        nowcaster = cls(model, name=label, checksum=manifest.sha256, **options)
        nowcaster.trained_on = [
            credit.get("source", "") for credit in manifest.training.get("data", [])
        ]
        return nowcaster

    def provenance(self) -> dict[str, Any]:
        return super().provenance() | {"model_checksum": self.checksum, "sampler": self.sampler}

    def sample(
        self, situation: Situation, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        _check_scale(situation)
        if not (situation.frames > DRY_RATE).any():
            for _ in range(members):
                yield np.zeros((leads, *situation.grid.shape), np.float32)
            return
        block = Block(self.model, self.sampler, situation)
        with self._autocast():
            denoiser = block.denoiser([situation.frames])
        size = self.batch_size or self._default_batch_size(block)
        for first in range(0, members, size):
            yield from self._roll(
                block, denoiser, range(members)[first : first + size], leads, seed
            )

    @torch.no_grad()
    def _roll(
        self, block: Block, denoiser: Denoiser, members: range, leads: int, seed: int
    ) -> np.ndarray:
        """Members (member, lead, y, x), each block continuing from a member's own last frames."""
        situation, blocks = block.situation, []
        pasts = [situation.frames] * len(members)
        with self._autocast():
            for hour in range(-(-leads // block.leads)):
                if hour:
                    latest = np.where(situation.coverage, blocks[-1], np.nan)
                    pasts = [
                        np.concatenate(p)[-self.context_frames :]
                        for p in zip(pasts, latest, strict=True)
                    ]
                    denoiser = block.denoiser(pasts)
                latents = block.sampler(denoiser, block.noise(seed, members, hour))
                blocks.append(block.render(latents).cpu().numpy())
        return (np.concatenate(blocks, axis=1) if len(blocks) > 1 else blocks[0])[:, :leads]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def _default_batch_size(self, block: Block) -> int:
        pixels = block.leads * block.canvas.shape[0] * block.canvas.shape[1]
        return 1 if self.device.type == "cpu" else max(GPU_BATCH_PIXELS // pixels, 1)


def _check_scale(situation: Situation) -> None:
    for what, value, unit, (low, high) in (
        ("a step", situation.step_minutes, "min", STEP_MINUTES),
        ("a pixel", situation.grid.pixel_km, "km", PIXEL_KM),
    ):
        if not low <= value <= high:
            raise InputError(
                f"{situation.name}: {what} of {value:.3g} {unit} is far from what the model knows; "
                f"it takes {low} to {high} {unit}"
            )

"""What the flow family needs of an autoencoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from prediff.diffusion.noise import Noise
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.models.base import Model
from prediff.models.block import Block, Draw
from prediff.models.flow.context import Context, LatentLayout, Observations
from prediff.models.stages import AutoencoderSchedule, Stage

if TYPE_CHECKING:
    from prediff.models.flow.batches import Batch


class LatentSpace(ABC):
    """An autoencoder as the denoiser, the samplers and the training stages see it.

    Latents are (batch, lead, row, column, channel). `distilled` says which of the two denoisers
    they belong to, since distillation may tune the noise and the decoder as well.

    Attributes:
        layout: The sizes of its latents.
        crop_leads: How many leads of a window one training crop takes; None for all.
        channel_weight: How much each channel counts in the denoiser's loss.
    """

    layout: LatentLayout
    crop_leads: int | None = None
    channel_weight: Tensor

    @abstractmethod
    def describe(self, past: Tensor, newest: Tensor) -> Tensor:
        """The denoiser's input (frame, row, column, channel), from aligned frames in mm/h."""

    @abstractmethod
    def features(self, rates: Tensor) -> Tensor:
        """As `Model.features`."""

    def key_leads(self, leads: int, step_minutes: float) -> list[int]:
        """The indices of the leads that a forecast has latents for."""
        return list(range(leads))

    def anchor(
        self, past: np.ndarray, aligned: Tensor, frame: LagrangianFrame
    ) -> tuple[Tensor, Tensor]:
        """One window's `Observations.newest` and `smooth`, from its past, plain and aligned."""
        return aligned[-1, :0, :0], aligned[:0, :0, :0]

    def basis(self, observed: Observations, context: Context | None = None) -> Any:
        """What the latents of all members are relative to. The distilled ones need its context."""
        return None

    def displacement(self, newest: np.ndarray, future: Tensor) -> np.ndarray:
        """What encoding needs of a whole window, (lead, row, column, channel)."""
        return np.empty((len(future), 0, 0, 0), np.float32)

    def varied(self, crop: Batch, rng: np.random.Generator) -> Batch:
        """A training crop, augmented in ways that need no new encoding."""
        return crop

    @abstractmethod
    def latents(self, batch: Batch, basis: Any) -> Tensor:
        """The latents of a batch's future."""

    @abstractmethod
    def noise(self, minutes: Tensor, cells: Box, distilled: bool, spread: float = 1) -> Noise:
        """The noise to start from, for leads (batch, lead) in a box of latents."""

    @abstractmethod
    def sketch(self, latents: Tensor, basis: Any) -> Tensor:
        """A cheap guess of each latent's log rain, with one channel, for the alignment network."""

    @abstractmethod
    def log_rain(self, latents: Tensor, basis: Any, distilled: bool) -> Tensor:
        """Decoded log rain (batch, lead, y, x) on the Lagrangian frame. It may be thinned."""

    @abstractmethod
    def renderer(
        self, model: Model, basis: Any, block: Block, draw: Draw, distilled: bool
    ) -> Callable[[Tensor], Tensor]:
        """The function from the members' latents to their rain in the block's box."""

    @abstractmethod
    def scores(self, pair: Tensor, batch: Batch, basis: Any, fairness: float) -> dict[str, Tensor]:
        """Distillation's weighted loss terms, for two members' latents (2, batch, ...)."""

    @abstractmethod
    def stage(self, schedule: AutoencoderSchedule) -> Stage:
        """The stage that trains the autoencoder."""

    def distilled_parts(self) -> dict[str, Any]:
        """Its modules that distillation trains."""
        return {}

    def start_distillation(self) -> None:  # noqa: B027
        """Set those modules to where distillation starts."""

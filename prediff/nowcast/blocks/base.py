"""What the blocks of all kinds of model share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.noise import anchored_white, draw_noise
from prediff.diffusion.sampler import Denoiser
from prediff.geometry.boxes import Box
from prediff.models.base import Model, block_leads
from prediff.nowcast.canvas import Canvas
from prediff.nowcast.inputs import NowcastInput
from prediff_autoencoder import from_log_rain


@dataclass(frozen=True)
class Draw:
    """Which members are made. Each has random streams of its own, so batching changes nothing."""

    seed: int
    members: range
    hour: int


@dataclass(frozen=True)
class Denoising:
    """What guidance needs. `render` gives the rain of latents, and `estimate` guesses it from noisy
    ones; both are differentiable. `spread` turns a gradient into the direction of a likely shift.
    """

    denoiser: Denoiser
    render: Callable[[Tensor], Tensor]
    estimate: Denoiser
    distilled: bool = False
    spread: Callable[[Tensor], Tensor] = torch.clone


Steer = Callable[[Denoising], Denoiser]


class Block(ABC):
    """From the last frames to about an hour of rain in a box of the radar grid."""

    def __init__(self, model: Model, sampler: str, inputs: NowcastInput, box: Box) -> None:
        self.model, self.sampler, self.inputs, self.box = model, sampler, inputs, box
        self.leads, self.device = block_leads(inputs.step_minutes), model.device
        self.canvas = Canvas(model.geometry, inputs, box, self.leads, self.device)

    @abstractmethod
    def context(self, pasts: list[np.ndarray]) -> Any:
        """From frames (time, y, x) of the canvas' source: a stack a member, or one for all."""

    @abstractmethod
    def sample(self, context: Any, draw: Draw, steer: Steer) -> Tensor:
        """Rain (member, lead, y, x) in mm/h."""

    def aligned(self, pasts: list[np.ndarray]) -> Tensor:
        """The frames on the canvas. An absent one would look dry, so the next one stands in."""
        frames = np.stack([self.canvas.moving.align_past(past) for past in pasts])
        for older in reversed(range(frames.shape[1] - 1)):
            if np.isnan(frames[:, older]).all():
                frames[:, older] = frames[:, older + 1]
        return torch.from_numpy(frames).to(self.device)

    def correlated_noise(self, draw: Draw, cell_pixels: int, channels: int) -> Tensor:
        """Noise (member, lead, row, column, channel) that depends on the place, not on the box."""
        cells = self.canvas.part.coarsened(cell_pixels)
        shape = torch.Size((1, self.leads, *cells.shape, channels))
        step = torch.tensor([self.inputs.step_minutes], device=self.device)
        streams = ((member, draw.hour, draw.seed) for member in draw.members)
        whites = (partial(anchored_white, stream, self.device) for stream in streams)
        noise = torch.cat([draw_noise(shape, step, white, cells.origin) for white in whites])
        noise[..., 0] *= self.model.calibration.spread
        return noise

    def rain(self, log_rain: Tensor, draw: Draw) -> Tensor:
        """Rain in the box from log rain on the canvas, at full or any coarser resolution."""
        if log_rain.shape[-2:] != self.canvas.shape:
            log_rain = F.interpolate(log_rain, self.canvas.shape)
        kmh = self.model.config.motion_spread_kmh * self.model.calibration.spread
        pixels = kmh * self.inputs.step_minutes / 60 / self.inputs.grid.pixel_km
        drifts = [np.random.default_rng([draw.seed, n]).normal(0, pixels, 2) for n in draw.members]
        return self.canvas.to_grid(log_rain, np.array(drifts), self._to_rate)

    def _to_rate(self, log_rain: Tensor, lead: int) -> Tensor:
        return from_log_rain(self.model.calibration.apply(log_rain, (lead + 1) / self.leads))

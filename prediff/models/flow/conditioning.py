"""From observed frames to the denoiser's input."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.noise import lead_minutes
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.geometry.motion import LATTICE, to_lattice
from prediff.models.flow.context import Observations
from prediff.models.flow.surroundings import describe_surroundings
from prediff_autoencoder import to_log_rain

if TYPE_CHECKING:
    from prediff.models.flow.space import LatentSpace


def observe(
    space: LatentSpace,
    past: np.ndarray,
    frame: LagrangianFrame,
    leads: int,
    step_minutes: float,
    pixel_km: float,
) -> Observations:
    """A batch of one, from frames (time, y, x) in mm/h that end at the start time."""
    device, layout = space.channel_weight.device, space.layout

    def tensor(values: np.ndarray | list[float]) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32).to(device)

    aligned = tensor(frame.align_past(past).copy())
    newest, smooth = space.anchor(past, aligned, frame)
    latents, coverage = space.describe(aligned, newest), observed_share(aligned, layout.cell)
    velocity, share = frame.motion.at(frame.box), LATTICE / layout.cell
    velocity = share * cv2.resize(velocity, None, fx=share, fy=share, interpolation=cv2.INTER_AREA)
    looks = latents[..., : layout.feature_channels].float().cpu().numpy()
    around = describe_surroundings(looks, coverage.cpu().numpy(), velocity, layout.cell)
    return Observations(
        latents[None],
        coverage[None],
        tensor(frame.passing_over(ground_fields(past), leads))[None],
        tensor(around)[None, None],
        newest[None],
        smooth[None],
        lead_minutes(tensor([step_minutes]), leads),
        tensor([step_minutes]),
        tensor([pixel_km]),
    )


def observed_share(rates: Tensor, cell: int) -> Tensor:
    """The share of each cell's pixels that are observed, (..., row, column, 1)."""
    return F.avg_pool2d(rates.isfinite().float(), cell)[..., None]


def ground_fields(frames: np.ndarray) -> np.ndarray:
    """Mean and latest rain, and coverage: mountains, blocked beams and range do not move."""
    log_rain = to_log_rain(torch.from_numpy(frames)).numpy()
    seen = np.isfinite(frames)
    mean = log_rain.sum(0) / np.maximum(seen.sum(0, dtype=np.float32), 1)
    return to_lattice(np.stack([mean, log_rain[-1], seen[-1]], axis=-1, dtype=np.float32))

"""From observed frames to the denoiser's input."""

import numpy as np
import torch
from einops import reduce
from torch import Tensor

from prediff.geometry.lagrangian import LagrangianFrame
from prediff.geometry.motion import LATTICE, to_lattice
from prediff.models.flow.context import Observations
from prediff.models.flow.surroundings import describe_surroundings
from prediff_autoencoder import RadarAutoencoder, to_log_rain


def observe(
    autoencoder: RadarAutoencoder,
    frames: np.ndarray,
    canvas: LagrangianFrame,
    leads: int,
    step_minutes: float,
    pixel_km: float,
) -> Observations:
    """A batch of one, from frames (time, y, x) in mm/h that end at the start time."""
    device = autoencoder.latent_scale.device
    aligned = torch.from_numpy(canvas.align_past(frames).copy()).to(device)
    ground = torch.from_numpy(canvas.passing_over(ground_fields(frames), leads))
    latents, coverage = autoencoder.encode(aligned), latent_coverage(aligned)
    velocity = canvas.motion.trace(canvas.origin, canvas.shape, 1)[1]
    around = describe_surroundings(latents.float().cpu().numpy(), coverage.cpu().numpy(), velocity)
    return Observations(
        latents[None],
        coverage[None],
        ground.to(device)[None],
        torch.from_numpy(around).to(device)[None, None],
        torch.tensor([step_minutes], dtype=torch.float32, device=device),
        torch.tensor([pixel_km], dtype=torch.float32, device=device),
    )


def latent_coverage(rates: Tensor) -> Tensor:
    """The share of each latent's pixels that are observed, (..., row, column, 1)."""
    seen = rates.isfinite().float()
    return reduce(seen, "... (h a) (w b) -> ... h w 1", "mean", a=LATTICE, b=LATTICE)


def ground_fields(frames: np.ndarray) -> np.ndarray:
    """Mean and latest rain, and coverage: mountains, blocked beams and range do not move."""
    log_rain = to_log_rain(torch.from_numpy(frames)).numpy()
    seen = np.isfinite(frames)
    mean = log_rain.sum(0) / np.maximum(seen.sum(0, dtype=np.float32), 1)
    return to_lattice(np.stack([mean, log_rain[-1], seen[-1]], axis=-1, dtype=np.float32))

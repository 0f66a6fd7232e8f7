"""Tells a network the lead, the step and the pixel size."""

import torch
from torch import Tensor, nn

EMBEDDING_WIDTH = 64


def embedding(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, EMBEDDING_WIDTH),
        nn.SiLU(),
        nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH),
        nn.SiLU(),
    )


def scale_features(step_minutes: Tensor, pixel_km: Tensor) -> tuple[Tensor, Tensor]:
    """Steps and pixels beyond those of training count as the nearest that were in it."""
    step = step_minutes.clamp(3.5, 18)
    return step, torch.stack([(step / 8).log(), pixel_km.clamp(0.5, 4).log()], dim=-1)


def lead_features(step_minutes: Tensor, scales: Tensor, leads: int | Tensor) -> Tensor:
    """(batch, lead, 1, 1, 6), for the first `leads` steps or for steps counted in (batch, lead)."""
    count = torch.arange(1.0, leads + 1, device=scales.device) if isinstance(leads, int) else leads
    count = count.expand(len(scales), -1)
    hours = count * step_minutes[:, None] / 60
    timing = torch.stack([count.log() - 1, 2 / count - 1, hours.log() + 1, 2 * hours - 1], dim=-1)
    return torch.cat([timing, scales[:, None].expand(*count.shape, -1)], dim=-1)[:, :, None, None]

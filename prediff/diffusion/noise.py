"""The noise that the flow starts from."""

import torch
import torch.nn.functional as F
from torch import Tensor

# For scales of 1, 2, 4, ... latents: the share of the variance, and the minutes that it lasts.
INTENSITY_SCALES = ((0.2, 10), (0.2, 18), (0.2, 30), (0.17, 50), (0.13, 80), (0.1, 120))
DETAIL_MINUTES = 5
UPSAMPLING_GAIN = 1.08  # more than makes up for interpolation, giving a variance of 1.15


def draw_noise(
    shape: torch.Size, step_minutes: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Gaussian noise (batch, lead, row, column, channel) of about unit variance.

    Errors in rain intensity (channel 0) are correlated over wide areas and many leads. Noise that
    is correlated likewise leaves the network little to move, so few steps give the full spread.
    """

    def lasting(size: tuple[int, ...], minutes: float) -> Tensor:
        noise = torch.randn(size, generator=generator, device=step_minutes.device)
        memory = (-step_minutes / minutes).exp().reshape(-1, *[1] * (len(size) - 2))
        noise[:, 1:] *= (1 - memory.square()).sqrt()[:, None]
        for lead in range(1, size[1]):
            noise[:, lead].addcmul_(noise[:, lead - 1], memory)
        return noise

    batch, leads, rows, columns, channels = shape
    intensity = None
    for octave, (share, minutes) in reversed(list(enumerate(INTENSITY_SCALES))):
        height, width = (-(-size // 2**octave) for size in (rows, columns))
        layer = lasting((batch, leads, height, width), minutes) * share**0.5
        if intensity is not None:
            coarse = F.interpolate(intensity, scale_factor=2, mode="bicubic")
            layer += UPSAMPLING_GAIN * coarse[..., :height, :width]
        intensity = layer
    assert intensity is not None
    detail = lasting((batch, leads, rows, columns, channels - 1), DETAIL_MINUTES)
    return torch.cat([intensity[..., None], detail], dim=-1)


def times_covariance(latents: Tensor, step_minutes: float, longest: float) -> Tensor:
    """Multiply by a smooth model of the noise's covariance at scales up to `longest` latents."""

    def distances(axis: int) -> Tensor:
        places = torch.arange(latents.shape[axis], device=latents.device, dtype=latents.dtype)
        return (places[:, None] - places).abs()

    product = latents.clone()
    product[..., 0] = 0
    with torch.autocast(latents.device.type, enabled=False):
        for octave, (share, minutes) in enumerate(INTENSITY_SCALES):
            if octave and 2**octave > longest:
                break
            in_time = (-distances(1) * step_minutes / minutes).exp()
            # Clamped, as tiny values would be subnormal and slow.
            down, across = (
                (-(distances(a) / 2**octave).square().clamp_max(30)).exp() for a in (2, 3)
            )
            product[..., 0] += share * torch.einsum(
                "st,btyx->bsyx", in_time, down @ latents[..., 0] @ across
            )
    return product

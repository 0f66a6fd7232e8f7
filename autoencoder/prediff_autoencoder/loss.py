"""The autoencoder's training loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff_autoencoder.model import BLOCK, RadarAutoencoder
from prediff_autoencoder.scale import MAX_RATE, from_log_rain, to_log_rain


def autoencoder_loss(model: RadarAutoencoder, rate: Tensor, kl_weight: float) -> dict[str, Tensor]:
    """Loss terms for frames (batch, y, x) in mm/h; `loss` is their weighted sum.

    NaN pixels count in no reconstruction term.
    """
    seen = rate.isfinite()
    target = to_log_rain(rate)
    mean = model.posterior_mean(target)
    deviation = model.log_deviation.exp()
    output = model.reconstruct(mean + deviation * torch.randn_like(mean))
    # Any negative output decodes to a dry pixel, so it is exact where the truth is dry.
    output = torch.where(target > 0, output, F.relu(output)) * seen

    true_rate = rate.nan_to_num(0.0).clamp(0, MAX_RATE)
    rate_error = from_log_rain(output) - true_rate
    total_rain = true_rate.sum() + 0.01 * seen.sum() + 1e-6
    terms = {
        "log_error": (output - target).abs().sum() / seen.sum().clamp_min(1),
        "rate_error": rate_error.abs().sum() / total_rain,
        "block_error": F.avg_pool2d(rate_error, BLOCK).abs().sum() * BLOCK**2 / total_rain,
        # Pixel errors alone favour blur; this asks for as much roughness as the truth has.
        "texture_error": (_roughness(output) - _roughness(target)).abs().mean(),
        "kl": (0.5 * (mean.square() + deviation.square() - 1) - model.log_deviation).mean(),
    }
    terms["loss"] = (
        terms["log_error"]
        + 0.2 * (terms["rate_error"] + terms["block_error"])
        + 0.5 * terms["texture_error"]
        + kl_weight * terms["kl"]
    )
    return terms


def _roughness(field: Tensor) -> Tensor:
    steps = field.diff(dim=-1)[:, 1:].abs() + field.diff(dim=-2)[:, :, 1:].abs()
    return F.avg_pool2d(steps, 2 * BLOCK)

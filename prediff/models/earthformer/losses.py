"""Earthformer's loss for each of its heads."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from prediff.data.pool import Frames
from prediff.nn.functional import weighted_mean
from prediff_autoencoder import to_log_rain

if TYPE_CHECKING:
    from prediff.models.earthformer.model import EarthformerModel

DRY_LOG_RAIN = 0.1  # 0.05 mm/h


def earthformer_loss(model: "EarthformerModel", batch: Frames) -> dict[str, Tensor]:
    truth = to_log_rain(batch.future)
    mean, deviation = model(batch.past, truth.shape[1], batch.step_minutes, batch.pixel_km)
    if deviation is not None:
        # Unweighted, surely dry pixels would take all the gradient (Seitzer et al. 2022).
        losses = censored_log_loss(mean, deviation, truth) * deviation.detach()
    elif model.config.head == "mean":
        losses = rate_deviance(mean, truth)
    else:
        losses = (mean - truth).square()
    return {"loss": weighted_mean(losses, batch.future.isfinite().float())}


def rate_deviance(log_rain: Tensor, truth: Tensor) -> Tensor:
    """Tweedie's deviance of power 1.5: least at the mean rate, and not ruled by the peaks."""
    return 4 * (truth / 2).exp() * ((log_rain - truth) / 2).cosh().sub(1)


def censored_log_loss(mean: Tensor, deviation: Tensor, truth: Tensor) -> Tensor:
    """The negative log likelihood of a normal whose values below `DRY_LOG_RAIN` are all dry."""
    miss = (truth.clamp_min(DRY_LOG_RAIN) - mean) / deviation
    wet = miss.square() / 2 + deviation.log()
    return torch.where(truth > DRY_LOG_RAIN, wet, -log_normal_cdf(miss.clamp_min(-30)))


def log_normal_cdf(x: Tensor) -> Tensor:
    """As `torch.special.log_ndtr`, which has no kernel on Apple GPUs."""
    distance = torch.where(x < 0, -x, x) / math.sqrt(2)
    tail = (torch.special.erfcx(distance) / 2).log() - distance.square()
    return torch.where(x < 0, tail, (-tail.exp()).log1p())

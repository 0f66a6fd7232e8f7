"""The past frames as a deformation model's denoiser reads them: statistics of each 8x8 cell."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff_autoencoder import to_log_rain
from prediff_autoencoder.deformation import CELL
from prediff_autoencoder.images import roughness

LOOK_CHANNELS, DESCRIBED_CHANNELS = 5, 8
DRIFT = slice(6, 8)  # the channels that are a vector (x, y)
FILLED = 5  # the newest frame's channel for its mean log rain, which has no gaps
DRIFT_BLUR_CELLS = 2.0


def looks(log_rain: Tensor) -> Tensor:
    """Mean, peak, wet share, roughness and heavy rain (frame, row, column, 5) of (frame, y, x)."""
    images = log_rain[:, None]
    parts = [
        F.avg_pool2d(images, CELL),
        F.max_pool2d(images, CELL) / 2,
        F.avg_pool2d((5 * images).clamp_max(1), CELL),
        6 * F.avg_pool2d(roughness(images), CELL),
        F.avg_pool2d((images - 2.5).relu(), CELL),
    ]
    return torch.cat(parts, dim=1).movedim(1, -1)


def describe_past(past: Tensor, filled: Tensor) -> Tensor:
    """(frame, row, column, 8): each frame's looks, and how it differs from the newest.

    For an older frame that is the size of the difference, and the drift that the motion missed.
    The newest has the mean of `filled` instead, the rain that stands in beyond coverage.

    Args:
        past: Aligned frames (frame, y, x) in mm/h, NaN where unobserved.
        filled: The newest frame's log rain (y, x), with no gaps.
    """
    log_rain = to_log_rain(past)
    halves = F.avg_pool2d(torch.where(past.isnan(), torch.nan, log_rain), 2)
    older, newest = halves[:-1], halves[-1]
    change = 2 * F.avg_pool2d((newest - older).abs().nan_to_num(0.0), CELL // 2)
    compared = torch.cat([change[..., None], _drift(older, newest)], dim=-1)
    own = F.pad(F.avg_pool2d(filled[None], CELL)[..., None], (0, 2))
    return torch.cat([looks(log_rain), torch.cat([compared, own])], dim=-1)


def _drift(older: Tensor, newest: Tensor) -> Tensor:
    """One Lucas-Kanade step (frame, row, column, 2), led by heavy rain, which may move apart."""
    older, newest = (
        F.avg_pool2d(x[:, None].square(), 3, 1, 1)[:, 0] for x in (older, newest[None])
    )
    down, across = torch.gradient((older + newest) / 2, dim=(1, 2))
    products = [across * (older - newest), down * (older - newest), across.square() + down.square()]
    sums = F.avg_pool2d(torch.stack(products, dim=1).nan_to_num(0.0), CELL // 2).movedim(1, -1)
    blurred = [cv2.GaussianBlur(each, (0, 0), DRIFT_BLUR_CELLS) for each in sums.cpu().numpy()]
    sums = torch.from_numpy(np.stack(blurred)).to(older.device)
    return (3 * sums[..., :2] / (sums[..., 2:] + 0.02)).clamp(-4, 4)

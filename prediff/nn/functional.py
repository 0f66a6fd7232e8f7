"""Small tensor functions that several losses share."""

import torch.nn.functional as F
from torch import Tensor


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).mean() / weight.mean().clamp_min(1e-6)


def block_means(fields: Tensor, size: int) -> Tensor:
    pooled = F.avg_pool2d(fields.flatten(0, -3), min(size, fields.shape[-1]))
    return pooled.unflatten(0, fields.shape[:-2])

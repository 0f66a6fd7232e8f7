"""Blurs and resampling of images, in the forms that a CPU does fastest."""

from functools import lru_cache

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

MATRIX_CELLS = 48  # Up to this size, a CPU interpolates fastest by matrix products.
OPENCV_ROWS = 2**15 - 1


def roughness(images: Tensor) -> Tensor:
    """How far each pixel of images (..., channel, y, x) lies from the mean of its 3x3 block."""
    return (images - box_blur(images)).abs()


def box_blur(images: Tensor) -> Tensor:
    """The mean of each pixel's 3x3 block, of (batch, channel, y, x)."""
    return _three_point(images, 1)


def blurred(images: Tensor) -> Tensor:
    """The same with binomial weights."""
    return _three_point(images, 2)


def _three_point(images: Tensor, centre: float) -> Tensor:
    """Weights of 1, `centre` and 1 along both axes of (batch, channel, y, x)."""
    wide = F.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = (wide[..., :-2, :] + wide[..., 2:, :]).add(wide[..., 1:-1, :], alpha=centre)
    return (rows[..., :-2] + rows[..., 2:]).add(rows[..., 1:-1], alpha=centre) / (2 + centre) ** 2


def upsampled(fields: Tensor, factor: int, border: int = 0) -> Tensor:
    """Bilinear, without `border` cells on each side."""
    if max(fields.shape[-2:]) > MATRIX_CELLS:
        inner = slice(factor * border, -factor * border or None)
        planes = F.interpolate(fields.flatten(0, 1).contiguous(), None, factor, "bilinear")
        return planes.unflatten(0, fields.shape[:2])[..., inner, inner]
    down, across = (_stretch(size, factor, border, fields.device) for size in fields.shape[-2:])
    with torch.autocast(fields.device.type, enabled=False):
        return down.T.contiguous() @ (fields.contiguous() @ across)


@lru_cache(maxsize=64)
def _stretch(size: int, factor: int, border: int, device: torch.device) -> Tensor:
    """Linear interpolation along one axis, as a matrix (cell, pixel)."""
    with torch.inference_mode(False):
        matrix = F.interpolate(torch.eye(size)[None], None, factor, "linear")[0]
        return matrix[:, factor * border : factor * (size - border)].contiguous().to(device)


def read(images: Tensor, places: Tensor) -> Tensor:
    """Images (batch or 1, channel, y, x) at places (batch, lead, 2, row, column)."""
    batch, leads = places.shape[:2]
    if len(images) > 1:
        return torch.stack([sample(images, at) for at in places.unbind(1)], dim=1)
    return sample(images, places.flatten(0, 1)).unflatten(0, (batch, leads))


def sample(images: Tensor, places: Tensor) -> Tensor:
    """Images (batch or 1, channel, y, x) at places (batch, 2, row, column), from -1 to 1."""
    tracked = torch.is_grad_enabled() and (images.requires_grad or places.requires_grad)
    if images.is_cpu and not tracked and len(places) * places.shape[2] < OPENCV_ROWS:
        return _remapped(images.detach(), places.detach())
    images, grid = images.expand(len(places), -1, -1, -1), places.movedim(1, -1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _remapped(images: Tensor, places: Tensor) -> Tensor:
    """OpenCV takes a third of torch's time, but gives no gradient."""
    # A single image is read at all places in one call.
    shape = len(images), -1, places.shape[-1]
    x, y = (
        at.mul(size / 2).add_((size - 1) / 2).reshape(shape).numpy()
        for at, size in zip(places.unbind(1), images.shape[:1:-1], strict=True)
    )
    values = images.new_empty(images.shape[1], *x.shape)
    for planes, results in zip(images.transpose(0, 1).numpy(), values.numpy(), strict=True):
        for plane, across, down, result in zip(planes, x, y, results, strict=True):
            cv2.remap(plane, across, down, cv2.INTER_LINEAR, result, cv2.BORDER_REPLICATE)
    return values.view(-1, len(places), *places.shape[2:]).transpose(0, 1)

"""Paints a deformation model's members straight on the radar grid, where there is rain."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.noise import seeded_generator
from prediff.geometry.lagrangian import DRY_RATE
from prediff.models.base import Model
from prediff.models.block import Block, Draw
from prediff_autoencoder import from_log_rain
from prediff_autoencoder.deformation import FINE, Basis, grain, paint
from prediff_autoencoder.images import sample
from prediff_autoencoder.scale import KNEE_RATE

PATCH_CELLS = 8
BORDERED_CELLS = PATCH_CELLS + 2  # Interpolation reads one more cell on each side.
SIDE = FINE * PATCH_CELLS
CACHED_PATCHES = 128  # So many stay in a CPU's cache.
DRY_LOG_RAIN = math.log1p(DRY_RATE / KNEE_RATE)
GRAIN_STREAM, GRAIN_SIDE = 100, 192


class Painter:
    """Turns the decoder's fields into rain (member, lead, y, x) in mm/h in the block's box.

    The motion and the displacement are joined first, so the newest frame is resampled only once.
    Patches in which no pixel can be wet are skipped. The grain travels with the steering flow.
    """

    def __init__(self, model: Model, basis: Basis, block: Block, draw: Draw, mottle: float) -> None:
        self._calibration, self._block = model.calibration, block
        self._cells = block.box.snapped(SIDE, block.box.snapped(FINE).origin)
        drifts = model.drifts(block, draw)[:, None, None, None, ::-1] * 2 / block.frame.shape[::-1]
        steps = np.arange(1, block.leads + 1)[:, None, None, None]
        self._drifts = torch.from_numpy((steps * drifts).astype(np.float32)).to(block.device)
        noise = torch.empty(len(draw.members), GRAIN_SIDE, GRAIN_SIDE, device=block.device)
        for stream, values in zip(draw.streams, noise, strict=True):
            values.normal_(generator=seeded_generator((*stream, GRAIN_STREAM), block.device))
        self._pixels, self._grains = basis.pixels, grain(noise, mottle).flatten(1)

    def __call__(self, fields: Tensor) -> Tensor:
        own = fields, self._pixels.expand(len(fields), -1, -1), self._grains, self._drifts
        members = [self._member(*each) for each in zip(*own, strict=True)]
        rain = torch.stack(members) if len(members) > 1 else members[0][None]
        return rain[(..., *self._block.box.within(self._cells).region)]

    def _member(self, fields: Tensor, pixels: Tensor, texture: Tensor, drift: Tensor) -> Tensor:
        block, (height, width) = self._block, self._cells.shape
        origins = block.origins(self._cells.grown(FINE)) - drift
        moved = sample(fields, origins.movedim(-1, 1).contiguous())
        wet = _may_be_wet(F.max_pool2d(moved[:, -1].detach(), BORDERED_CELLS, PATCH_CELLS))
        lead, row, column = wet.nonzero().T
        if not len(lead):
            return fields.new_zeros(block.leads, height, width)
        # Copying a patch's lines whole is several times faster than indexing its pixels.
        lines = (lead * height + row * SIDE)[:, None] + torch.arange(SIDE, device=block.device)
        lines = lines * (width // SIDE) + column[:, None]
        at_once = CACHED_PATCHES if block.device.type == "cpu" else len(lead)
        patches = _cut_patches(moved, lead, row, column)
        parts = zip(*(each.split(at_once) for each in (patches, lines, lead)), strict=True)
        painted = (self._patches(pixels, texture, *part).view(-1, SIDE) for part in parts)
        rain = fields.new_zeros(block.leads * height * width // SIDE, SIDE)
        if moved.requires_grad:  # The gradient of each copy would cost a whole member.
            rain.index_copy_(0, lines.flatten(), torch.cat(list(painted)))
        else:
            for at, part in zip(lines.split(at_once), painted, strict=True):
                rain.index_copy_(0, at.flatten(), part)
        return rain.view(block.leads, height, width)

    def _patches(
        self, pixels: Tensor, texture: Tensor, fields: Tensor, lines: Tensor, lead: Tensor
    ) -> Tensor:
        places = self._block.steered(self._cells, GRAIN_SIDE).view(-1, SIDE)
        own = texture.index_select(0, places.index_select(0, lines.flatten()).flatten())
        log_rain = paint(fields[None], pixels[None], own.view(-1, SIDE, SIDE), border=1)[0]
        log_rain = F.threshold(log_rain, DRY_LOG_RAIN, 0, inplace=True)
        share = (lead[:, None, None] + 1) / self._block.leads
        return from_log_rain(self._calibration.apply(log_rain, share))


def _cut_patches(fields: Tensor, lead: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Some patches (patch, channel, y, x) of all fields but the bound.

    By flat indices, since the gradient of `unfold` takes six times as long.
    """
    _, channels, height, width = fields.shape
    planes, cells = (torch.arange(n, device=lead.device) for n in (channels - 1, BORDERED_CELLS))
    within = (planes[:, None, None] * height + cells[:, None]) * width + cells
    corners = (lead * channels * height + row * PATCH_CELLS) * width + column * PATCH_CELLS
    places = corners.int()[:, None] + within.int().flatten()
    return fields.flatten().index_select(0, places.flatten()).view(-1, *within.shape)


def _may_be_wet(bound: Tensor) -> Tensor:
    return bound > DRY_LOG_RAIN

"""The canvas on which a model forecasts a box of the radar grid, and the way back to the grid."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.geometry.motion import LATTICE
from prediff.models.base import Geometry
from prediff.nowcast.inputs import NowcastInput

HALO_PIXELS = 64
MAX_DRIFT_PIXELS = HALO_PIXELS // 2


class Canvas:
    """Holds all rain that will reach the box within `leads`.

    A box's canvas is cut from the whole grid's, with a halo, along the edges of attention windows
    and with the same noise. So tiles give what the whole grid would, and meet without seams.

    Attributes:
        part: Where it lies on the whole grid's canvas.
        source: The box of the grid from which it needs the past frames.
        moving: Puts frames of `source` on the canvas.
    """

    def __init__(
        self, geometry: Geometry, inputs: NowcastInput, box: Box, leads: int, device: torch.device
    ) -> None:
        grid = reach = Box.of(inputs.grid.shape)
        if geometry.follows_motion:
            reach = inputs.origins(leads, grid).snapped(LATTICE)
        else:
            inputs = inputs.at_rest
        whole = reach.snapped(geometry.patch, reach.origin)
        wanted = inputs.origins(leads, box).grown(HALO_PIXELS)
        area = wanted.snapped(geometry.window, reach.origin) & whole
        margin = int(len(inputs.frames) * np.abs(inputs.motion.velocity).max())
        self.source = (area | box).grown(margin).snapped(LATTICE) & grid
        self.part, self.shape = area.within(whole), area.shape
        origin = area.within(self.source).origin
        self.moving = LagrangianFrame(inputs.motion.crop(self.source), origin, area.shape)

        height, width = area.shape
        places = np.empty((leads, *box.shape), np.int64)
        for lead, pixels in enumerate(inputs.upstream(leads, box)):
            rows = np.clip(pixels[..., 1] - area.top, 0, height - 1, dtype=np.int32)
            places[lead] = rows * width + np.clip(pixels[..., 0] - area.left, 0, width - 1)
        self._places = torch.from_numpy(places).to(device)

    def reaching(self, pixels: Tensor) -> Tensor:
        """Which pixels of the canvas pass over a mask (y, x) of the box, at any lead."""
        passing = pixels.new_zeros(self.shape)
        passing.view(-1)[self._places[:, pixels]] = True
        return passing

    def to_grid(
        self, fields: Tensor, drifts: np.ndarray, finish: Callable[[Tensor, int], Tensor]
    ) -> Tensor:
        """Fields (member, lead, y, x) in the box, each frame passed through `finish` with its lead.

        A member moves by its `drifts` (member, 2), in pixels a step, beyond the common motion.
        Going a frame at a time keeps the work in the cache.
        """
        frames = []
        for member, drift in zip(fields, drifts, strict=True):
            for lead, (frame, places) in enumerate(zip(member, self._places, strict=True)):
                down, across = np.rint((lead + 1) * drift).clip(-MAX_DRIFT_PIXELS, MAX_DRIFT_PIXELS)
                if down or across:
                    sides = [int(side) for side in (across, -across, down, -down)]
                    frame = F.pad(frame[None], sides, mode="replicate")
                frames.append(finish(frame.flatten().gather(0, places.flatten()), lead))
        return torch.stack(frames).reshape(len(fields), *self._places.shape)

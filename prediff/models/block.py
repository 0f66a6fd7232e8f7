"""What a model is asked for in one pass: about an hour of leads in one box of the radar grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.data.windows import block_leads
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import Advection, LagrangianFrame
from prediff.geometry.motion import LATTICE, Motion, read_pixels

HALO_PIXELS = 64
MAX_DRIFT_PIXELS = HALO_PIXELS // 2


@dataclass(frozen=True)
class Geometry:
    """The frames that a model reads, and the sizes that it can work on.

    Attributes:
        context_frames: How many past frames it reads.
        patch: The sides of its Lagrangian frame must be multiples of this many pixels.
        window: The side in pixels of its attention windows, along which tiles are cut.
        follows_motion: Whether it works on the frame that moves with the rain, or on the grid.
    """

    context_frames: int = 4
    patch: int = LATTICE
    window: int = LATTICE
    follows_motion: bool = True


@dataclass(frozen=True)
class Draw:
    """Which members to make. Each has random streams of its own, so batching changes nothing.

    Attributes:
        seed: The forecast's seed.
        members: The members' numbers.
        hour: The block's number in the rollout, from 0.
        networks: Each member's draw from the model's posterior; by default that of its number.
    """

    seed: int
    members: Sequence[int]
    hour: int = 0
    networks: Sequence[int] = ()

    @property
    def streams(self) -> list[tuple[int, ...]]:
        """A key for each member, for `prediff.diffusion.noise.seeded_generator`."""
        return [(member, self.hour, self.seed) for member in self.members]


class Block:
    """A box of the north-up radar grid, and the Lagrangian frame that holds all rain to reach it.

    A box's frame is cut from the whole grid's, with a halo and along the edges of attention
    windows. So tiles give what the whole grid would, and meet without seams.

    Attributes:
        box: The pixels to forecast.
        source: The box of the grid from which the past frames are needed.
        frame: The Lagrangian frame. It takes frames of `source`.
        part: Where the frame lies within the whole grid's, which fixes its noise.
        leads: How many leads are made together.
        step_minutes: The time between frames.
        pixel_km: The side of a pixel.
        sampler: What `Model.choose_sampler` returned.
        device: Where the model is.
    """

    def __init__(
        self,
        geometry: Geometry,
        advection: Advection,
        box: Box,
        step_minutes: float,
        pixel_km: float,
        sampler: Any,
        device: torch.device,
    ) -> None:
        self.box, self.step_minutes, self.pixel_km = box, step_minutes, pixel_km
        self.leads, self.sampler, self.device = block_leads(step_minutes), sampler, device
        grid = reach = Box.of(advection.coverage.shape)
        if geometry.follows_motion:
            reach = advection.origins(self.leads, grid).snapped(LATTICE)
        else:
            advection = advection.at_rest
        whole = reach.snapped(geometry.patch, reach.origin)
        wanted = advection.origins(self.leads, box).grown(HALO_PIXELS)
        self._area = area = wanted.snapped(geometry.window, reach.origin) & whole
        self._motion = motion = advection.motion
        margin = int(geometry.context_frames * np.abs(motion.velocity).max())
        self.source = (area | box).grown(margin).snapped(LATTICE) & grid
        self._origins: dict[Box, Tensor] = {}
        self._steered: dict[tuple[Box, int], Tensor] = {}
        self.part = area.within(whole)
        origin = area.within(self.source).origin
        self.frame = LagrangianFrame(motion.crop(self.source), origin, area.shape)

    @property
    def scales(self) -> tuple[Tensor, Tensor]:
        """`step_minutes` and `pixel_km` as tensors of shape (1,)."""
        both = [[self.step_minutes], [self.pixel_km]]
        step, pixel = torch.tensor(both, dtype=torch.float32, device=self.device)
        return step, pixel

    def align(self, pasts: np.ndarray) -> Tensor:
        """Frames (batch, time, y, x) of `source` on the Lagrangian frame, NaN where unobserved.

        An absent frame would look dry, so the next one stands in for it.
        """
        frames = np.stack([self.frame.align_past(past) for past in pasts])
        for older in reversed(range(frames.shape[1] - 1)):
            if np.isnan(frames[:, older]).all():
                frames[:, older] = frames[:, older + 1]
        return torch.from_numpy(frames).to(self.device)

    def to_grid(
        self,
        fields: Tensor,
        finish: Callable[[Tensor, int], Tensor] = lambda frame, lead: frame,
        drifts: np.ndarray | None = None,
    ) -> Tensor:
        """Carry fields (member, lead, y, x) from the Lagrangian frame to the box.

        Args:
            fields: At the frame's resolution or any coarser one.
            finish: Applied to each carried image, with the index of its lead.
            drifts: Each member's own motion (member, 2), as (y, x) pixels a step.
        """
        if fields.shape[-2:] != self.frame.shape:
            fields = F.interpolate(fields, self.frame.shape)
        images = []
        # One image at a time stays in a CPU's cache.
        for number, member in enumerate(fields):
            for lead, (image, places) in enumerate(zip(member, self._nearest, strict=True)):
                drift = np.zeros(2) if drifts is None else (lead + 1) * drifts[number]
                down, across = np.rint(drift).clip(-MAX_DRIFT_PIXELS, MAX_DRIFT_PIXELS)
                if down or across:
                    sides = [int(side) for side in (across, -across, down, -down)]
                    image = F.pad(image[None], sides, mode="replicate")
                images.append(finish(image.flatten().gather(0, places.flatten()), lead))
        return torch.stack(images).reshape(len(fields), *self._nearest.shape)

    def origins(self, box: Box) -> Tensor:
        """Where on the frame each lattice cell of a box has its rain, for `F.grid_sample`.

        The result is (lead, row, column, 2), as x and y from -1 to 1.
        """
        if box not in self._origins:
            rows, columns = (np.arange(0, size, LATTICE) + LATTICE / 2 for size in box.shape)
            centres = np.dstack(np.meshgrid(columns, rows)) + box.within(self._area).origin[::-1]
            places = centres + self._motion.departures(box, self.leads)
            places = (places * 2 / self.frame.shape[::-1] - 1).astype(np.float32)
            self._origins[box] = torch.from_numpy(places).to(self.device)
        return self._origins[box]

    def steered(self, box: Box, side: int) -> Tensor:
        """Where a box's pixels lie in a repeating square that travels with the steering flow.

        The result is (lead, y, x), as flat indices of the square's `side` x `side` pixels.
        """
        if (box, side) not in self._steered:
            flow = Motion(self._motion.wide_flow, self._motion.wide_flow)
            index = np.arange(side**2, dtype=np.int32).reshape(side, side)
            # Both OpenCV's own wrapping and numpy's remainder take several times as long.
            wrapped = (at - at // side * side for at in flow.upstream(self.leads, box))
            places = [read_pixels(index, at) for at in wrapped]
            self._steered[box, side] = torch.from_numpy(np.stack(places)).to(self.device)
        return self._steered[box, side]

    def reaching(self, pixels: Tensor) -> Tensor:
        """Which pixels of the Lagrangian frame pass over a mask (y, x) of the box, at any lead."""
        passing = pixels.new_zeros(self.frame.shape)
        passing.view(-1)[self._nearest[:, pixels]] = True
        return passing

    @cached_property
    def _nearest(self) -> Tensor:
        """For each lead and pixel of the box, the flat index of its place on the frame."""
        area, (height, width) = self._area, self.frame.shape
        places = np.empty((self.leads, *self.box.shape), np.int64)
        for lead, pixels in enumerate(self._motion.upstream(self.leads, self.box)):
            rows = np.clip(pixels[..., 1] - area.top, 0, height - 1, dtype=np.int32)
            places[lead] = rows * width + np.clip(pixels[..., 0] - area.left, 0, width - 1)
        return torch.from_numpy(places).to(self.device)

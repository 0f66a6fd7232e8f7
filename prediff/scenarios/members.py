"""A rollout as a function of white noise, which is how guidance sees a one-step model."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from prediff.geometry.boxes import Box
from prediff.io.schema import RATE_STEP
from prediff.models.block import Block, Draw
from prediff.models.diffusion import DiffusionModel, Process
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.nowcaster import Nowcaster
from prediff.nowcast.rollout import Sample
from prediff.scenarios.scene import advection
from prediff_guidance import OneStep


class Members:
    """The members of one box. The white noise of all hours is one vector, earliest first.

    Attributes:
        box: Their pixels of the north-up grid, of which some have coverage.
        rollout: What makes them. As in a plain forecast, it leaves out what no rain can reach.
        dry: Whether that is the whole box.
        batch_size: How many are made at once.
        each: A `map` for batches of them.
    """

    def __init__(
        self, nowcaster: Nowcaster, inputs: NowcastInput, box: Box, leads: int, seed: int
    ) -> None:
        wet = inputs.may_get_wet(leads, box)
        rollout = nowcaster.rollout(inputs, wet or box, leads, seed)
        self.box, self.dry = box, wet is None
        self.rollout, self._model = rollout, cast(DiffusionModel, rollout.model)
        self.batch_size = nowcaster.members_at_once(rollout.blocks[0])
        self.each, self._last = nowcaster.batch_map, threading.local()
        self._carriers = [
            advection(rollout.inputs.motion, earlier.box, later.box)
            for earlier, later in zip(rollout.blocks, rollout.blocks[1:], strict=False)
        ]

    @cached_property
    def one_step(self) -> bool:
        """Whether the sampler is a distilled one, so that gradients can pass through it all."""
        return self._process(self.rollout.first_condition, 0, range(1)).distilled

    def function(self, make: Callable[[Process], Tensor] = Process.rain) -> OneStep:
        """The members for guidance. `make` turns each hour's process into rain."""
        return OneStep(self.white, partial(self.rain, make=make), self.batch_size, self.each)

    def white(self, numbers: Sequence[int]) -> Tensor:
        """The members' own white noise (member, value)."""
        hours = [self._process(c, hour, numbers).white for hour, c in enumerate(self._conditions)]
        return torch.cat(hours, dim=1) if len(hours) > 1 else hours[0]

    def rain(
        self,
        numbers: Sequence[int],
        white: Tensor,
        make: Callable[[Process], Tensor] = Process.rain,
    ) -> Tensor:
        """Rain (member, lead, y, x) in mm/h. Without a gradient it is rounded as the file's is."""
        if self.dry:
            return self.sample(numbers)
        rollout, parts, hours = self.rollout, white.split(self._sizes, dim=1), list[Tensor]()
        tracked = torch.is_grad_enabled() and white.requires_grad

        def sample(condition: Any, block: Block, draw: Draw, _: object) -> Tensor:
            def run(part: Tensor) -> Tensor:
                return make(replace(self._process(condition, draw.hour, numbers), white=part))

            part = parts[draw.hour]
            with torch.set_grad_enabled(tracked):
                many = tracked and len(parts) > 1  # Then only one hour's graph is held at a time.
                rain = (checkpoint(run, part, use_reentrant=False) if many else run(part)).float()
                if tracked and hours:
                    # No gradient passes through the next condition. Take rain to persist instead.
                    carry, last = self._carriers[draw.hour - 1], hours[-1][:, -1]
                    carried = torch.stack([carry(last, n + 1) for n in range(block.leads)], dim=1)
                    rain = rain + (carried - carried.detach())
            hours.append(rain)
            return rain.detach()

        rollout.members(numbers, sample)
        rain = self.joined([self.cut(*each) for each in zip(hours, rollout.blocks, strict=True)])
        return rain if tracked else _as_stored(rain)

    def sample(self, numbers: Sequence[int], sample: Sample | None = None) -> Tensor:
        """`Rollout.members` in the whole box, on the model's device, rounded as in a file."""
        device = self._model.device
        if self.dry:
            return torch.zeros(len(numbers), self.rollout.leads, *self.box.shape, device=device)
        rain = torch.from_numpy(self.rollout.members(numbers, sample)).to(device)
        return _as_stored(self.joined([rain]))

    def cut(self, rain: Tensor, block: Block) -> Tensor:
        """An hour's rain in the rollout's box. Earlier hours are made in larger ones."""
        return rain[(..., *self.rollout.box.within(block.box).region)]

    def joined(self, hours: list[Tensor]) -> Tensor:
        """Hours (..., lead, y, x) in the rollout's box as the rain so far in the whole box."""
        rain = torch.cat(hours, dim=-3) if len(hours) > 1 else hours[0]
        rain, wet, box = rain[..., : self.rollout.leads, :, :], self.rollout.box, self.box
        margins = (
            wet.left - box.left,
            box.right - wet.right,
            wet.top - box.top,
            box.bottom - wet.bottom,
        )
        return F.pad(rain, margins) if any(margins) else rain

    def shared_with(self, other: Members) -> tuple[Tensor, Tensor]:
        """The indices, here and there, of the values of white noise that two boxes share."""
        _, ours, theirs = np.intersect1d(self._places, other._places, return_indices=True)
        return torch.from_numpy(ours), torch.from_numpy(theirs)

    @cached_property
    def _places(self) -> np.ndarray:
        """White noise is fixed to its place, so two members' values make a 64-bit name for it."""
        return self.white(range(2)).T.contiguous().cpu().numpy().view(np.int64)[:, 0]

    @cached_property
    def _sizes(self) -> list[int]:
        pairs = enumerate(self._conditions)
        return [self._process(each, hour, range(1)).white.shape[1] for hour, each in pairs]

    @cached_property
    def _conditions(self) -> list[Any]:
        """One member's condition in each hour. A process needs one to give its white noise."""
        conditions = []

        def sample(condition: Any, block: Block, draw: Draw, _: object) -> Tensor:
            conditions.append(condition)
            return self._model.sample(condition, block, draw)

        if len(self.rollout.blocks) > 1:
            self.rollout.members(range(1), sample)
        return conditions or [self.rollout.first_condition]

    @torch.no_grad()
    def _process(self, condition: Any, hour: int, numbers: Sequence[int]) -> Process:
        """Drawing the noise takes time, and the same members are often run again at once."""
        if hour or getattr(self._last, "numbers", None) != list(numbers):
            draw = Draw(self.rollout.seed, numbers, hour)
            with self.rollout.autocast():
                process = self._model.process(condition, self.rollout.blocks[hour], draw)
            if hour:
                return process
            self._last.numbers, self._last.process = list(numbers), process
        return self._last.process


def _as_stored(rain: Tensor) -> Tensor:
    """Rounded in place to the rates that a file holds."""
    return rain.div_(float(RATE_STEP)).round_().mul_(float(RATE_STEP))

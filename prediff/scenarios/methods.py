"""Guidance methods that take part in sampling, an hour at a time, and how a rollout calls them.

A method is a function of a `Process` and each member's goals that returns the members' rain.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from prediff.errors import InputError
from prediff.models.block import Block, Draw
from prediff.models.diffusion import DiffusionModel, Process
from prediff.scenarios.members import Members
from prediff_guidance import Goal, MeanShift, TransitionGuide

Method = Callable[[Process, Sequence[Sequence[Goal]]], Tensor]


@dataclass
class Transition:
    """Shifts each transition's mean by as much as meets the goals. See `TransitionGuide`.

    Attributes:
        alignment: Whether the gradient comes from the alignment network.
        push: Each member's largest shift of a latent so far.
    """

    alignment: bool = False
    push: np.ndarray | float = 0.0

    def __call__(self, process: Process, goals: Sequence[Sequence[Goal]]) -> Tensor:
        guide = TransitionGuide(
            process.denoiser,
            goals,
            process.render,
            partial(_times_covariance, process),
            process.estimate if self.alignment else None,
        )
        rain = replace(process, denoiser=guide).rain()
        self.push = np.maximum(self.push, guide.push)
        return rain


def fixed_scale(process: Process, goals: Sequence[Sequence[Goal]], scale: float = 50.0) -> Tensor:
    """PreDiff's own method: each transition's mean moves down the alignment network's gradient.

    Args:
        process: The sampling of one batch of members and one hour.
        goals: The goals of each member.
        scale: The fixed strength. Distances count as shares of 255 for VIL, and of 200 for rain.

    Returns:
        Rain (member, lead, y, x) in mm/h, nearer to the goals, but not made to meet them.

    Example:
        model.forecast(radar, guidance=wetter, method=partial(fixed_scale, scale=500))
    """
    levels = getattr(process.sampler, "noise_levels", ())
    if process.distilled or len(levels) < 2:
        raise InputError(
            "PreDiff's guidance needs a multistep sampler with `noise_levels`, such as "
            "--sampler multistep or ddpm"
        )
    guide = MeanShift(process.denoiser, goals, process.estimate, levels, scale)
    return replace(process, denoiser=guide).rain()


def guide_hours(
    source: Members,
    numbers: range,
    method: Method,
    goals: Sequence[Goal],
    windows: Sequence[range],
    unguided: np.ndarray,
) -> Tensor:
    """Guided rain (member, lead, y, x) in mm/h.

    Args:
        source: What makes the members.
        numbers: Which members.
        method: Guides each hour.
        goals: For the rain of all hours.
        windows: The leads that each goal measures.
        unguided: The values (member, hour, goal) of the unguided rain up to each hour's end.
    """

    def sample(condition: Any, block: Block, draw: Draw, done: list[np.ndarray]) -> Tensor:
        process = cast(DiffusionModel, source.rollout.model).process(condition, block, draw)
        hour = range(draw.hour * block.leads, (draw.hour + 1) * block.leads)
        due = [i for i, w in enumerate(windows) if w.start < hour.stop and hour.start < w.stop]

        def goal_now(member: int, index: int) -> Goal:
            goal, (so_far, in_all) = goals[index], unguided[member, [draw.hour, -1], index]
            before = [torch.from_numpy(rain[member]).to(block.device) for rain in done]
            if windows[index].stop > hour.stop:
                # Part-way through a window, aim at the same multiple of the unguided value.
                free = replace(goal, low=-math.inf, high=math.inf)
                goal = goal.scaled(so_far / in_all) if so_far * in_all > 0 else free

            def measure(rain: Tensor) -> Tensor:
                with torch.autocast(block.device.type, enabled=False):  # A measure must be exact.
                    return goals[index].measure(source.joined([*before, source.cut(rain, block)]))

            return replace(goal, measure=measure)

        now = [[goal_now(member, index) for index in due] for member in range(len(numbers))]
        return (method(process, now) if due else process.rain()).detach()

    return source.sample(numbers, sample)


def _times_covariance(process: Process, latents: Tensor) -> Tensor:
    """The noise is L w for white w, so its covariance is L L'."""
    with torch.enable_grad():
        white = torch.zeros_like(process.white, requires_grad=True)
        (pulled_back,) = torch.autograd.grad(process.colour(white), white, latents)
    return process.colour(pulled_back)

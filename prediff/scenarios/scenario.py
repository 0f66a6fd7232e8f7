"""Guided members, with a report of what was asked, what was reached and how unusual it is."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from prediff.diffusion.noise import INTENSITY_SCALES
from prediff.errors import InputError
from prediff.geometry.motion import to_pixels
from prediff.geometry.regions import region_mask
from prediff.models.block import Block, Draw
from prediff.nowcast.ensemble import RATE_STEP
from prediff.nowcast.rollout import Rollout
from prediff_guidance import Constraint, ConstraintError, Goal, Guide, Scene

logger = logging.getLogger(__name__)
Gradient = Literal["denoiser", "alignment"]
REFERENCE_MEMBERS = 20  # The unguided ensemble that gives mu and sigma, however many are guided.
TARGET_TOLERANCE, BOUND_TOLERANCE = 0.03, 0.005


class Scenario:
    """Member n is unguided member n, shifted as little as meets the constraints."""

    def __init__(
        self, rollout: Rollout, constraints: Sequence[Constraint], members: int, gradient: Gradient
    ) -> None:
        if gradient not in get_args(Gradient):
            raise InputError(f"gradient must be {' or '.join(get_args(Gradient))}, not {gradient}")
        for constraint in constraints:
            if gradient == "alignment" and not (constraint.linear or constraint.direct):
                raise InputError(
                    f"{constraint}: the alignment network estimates only means and totals"
                )
        self.rollout, self.constraints, self.members = rollout, constraints, members
        self.gradient, self._masks = gradient, dict[int, Tensor]()
        inputs, device = rollout.inputs, rollout.blocks[0].device
        self.scene = Scene(
            torch.from_numpy(np.where(inputs.coverage, inputs.frames[-1], np.nan)).to(device),
            torch.from_numpy(to_pixels(inputs.motion.velocity, inputs.grid.shape)).to(device),
            rollout.leads,
            inputs.step_minutes,
            inputs.grid.pixel_km,
            self._locate,
        )
        try:
            self._windows = [constraint.window(self.scene) for constraint in constraints]
        except ConstraintError as error:
            raise InputError(str(error)) from error
        for constraint in constraints:
            self._locate(constraint.region)

        # Each measure (member, block, constraint) of the unguided rain up to the end of each block.
        numbers = range(max(members, REFERENCE_MEMBERS))
        ends = range(
            rollout.blocks[0].leads,
            rollout.leads + rollout.blocks[0].leads,
            rollout.blocks[0].leads,
        )
        fields = (rollout.members(range(number, number + 1))[0] for number in numbers)
        self._unguided = np.array(
            [[self._measure(field[:end]) for end in ends] for field in fields]
        )
        self._reference = self._unguided[:REFERENCE_MEMBERS, -1]
        for constraint, values in zip(constraints, self._reference.T, strict=True):
            if constraint.sigma and not np.ptp(values):
                raise InputError(
                    f"the scenario cannot be met: {constraint} has no sigma, since every unguided "
                    f"member gives {values[0]:.4g}, which is the nearest value reached"
                )
        self.goals = [
            constraint.goal(self.scene, float(values.mean()), float(values.std(ddof=1)))
            for constraint, values in zip(constraints, self._reference.T, strict=True)
        ]
        self._achieved, self._push = np.zeros((members, len(constraints))), np.zeros(members)

    def fields(self) -> Iterator[np.ndarray]:
        """The guided members. The first that misses a constraint ends in an error."""
        for member in range(self.members):
            guides: list[Guide] = []
            (field,) = self.rollout.members(
                range(member, member + 1), partial(self._steer, member, guides)
            )
            self._achieved[member] = self._measure(np.rint(field / RATE_STEP) * RATE_STEP)
            self._push[member] = max((guide.push for guide in guides), default=0)
            self._check(member)
            yield field

    def report(self) -> xr.Dataset:
        """Complete once all members have been made."""
        requested = np.array([_requested(goal) for goal in self.goals])
        each, by_member = ("constraint",), ("constraint", "realization")
        variables = {
            "requested": (each, requested, "the target or bound"),
            "achieved": (by_member, self._achieved.T, "the guided member's value"),
            "unguided": (
                by_member,
                self._unguided[: self.members, -1].T,
                "its value without guidance",
            ),
            "unguided_mean": (each, self._reference.mean(0), "mean of the unguided ensemble"),
            "unguided_deviation": (each, self._reference.std(0, ddof=1), "its standard deviation"),
            "unguided_share_below": (
                each,
                (self._reference < requested).mean(0),
                "share of its members below the requested value",
            ),
            "push": (
                ("realization",),
                self._push,
                "largest shift of a latent, in standard deviations",
            ),
        }
        labels = {
            "constraint_description": (each, np.array([str(c) for c in self.constraints], object)),
            "constraint_units": (each, np.array([c.units for c in self.constraints], object)),
        }
        return xr.Dataset(
            {name: (dims, v, {"long_name": text}) for name, (dims, v, text) in variables.items()}
            | labels
        )

    def _steer(
        self,
        member: int,
        guides: list[Guide],
        condition: Any,
        block: Block,
        draw: Draw,
        before: list[np.ndarray],
    ) -> Tensor:
        hour, denoising = draw.hour, self.rollout.model.process(condition, block, draw)
        done = [torch.from_numpy(rain[0]).to(block.device) for rain in before]

        def so_far(rain: Tensor) -> Tensor:
            return (torch.cat([*done, rain[0]]) if done else rain[0])[: self.rollout.leads]

        def estimate(noisy: Tensor, noise_level: float) -> Tensor:
            return so_far(denoising.estimate(noisy, noise_level))

        goals = []
        first, stop = hour * block.leads, (hour + 1) * block.leads
        for goal, window, values in zip(
            self.goals, self._windows, self._unguided[member].T, strict=True
        ):
            if first < window.stop <= stop:
                goals.append(goal)
            elif window.start < stop < window.stop and values[hour] * values[-1] > 0:
                # Part-way through a window, aim at the same multiple of the unguided value.
                goals.append(goal.scaled(values[hour] / values[-1]))
        guides.append(
            Guide(
                denoising.denoiser,
                goals,
                lambda latents: so_far(denoising.render(latents)),
                distilled=denoising.distilled,
                covariance=partial(self._local, hour, partial(_spread, block)),
                estimator=estimate if self.gradient == "alignment" else None,
            )
        )
        return replace(denoising, denoiser=guides[-1]).rain()

    def _local(self, hour: int, spread: Callable[[Tensor], Tensor], gradient: Tensor) -> Tensor:
        """Shift only latents that reach a region. The gradient spans all that the network sees."""
        if any(constraint.region is None for constraint in self.constraints):
            return spread(gradient)
        regions = torch.stack([self._locate(each.region) for each in self.constraints]).any(0)
        passing = self.rollout.blocks[hour].reaching(regions).float()
        cells = F.adaptive_max_pool2d(passing[None], gradient.shape[2:4])
        return spread(gradient) * F.avg_pool2d(cells, 3, 1, 1)[..., None]

    def _measure(self, field: np.ndarray) -> list[float]:
        rate = torch.from_numpy(field).to(self.rollout.blocks[0].device)
        return [
            constraint.measure(rate, self.scene).item() if window.start < len(rate) else math.nan
            for constraint, window in zip(self.constraints, self._windows, strict=True)
        ]

    def _check(self, member: int) -> None:
        faults = [
            f"{constraint} asks for {_requested(goal):.4g}{units}, and the nearest value reached "
            f"is {value:.4g}{units} (unguided: {unguided:.4g})"
            for constraint, goal, value, unguided in zip(
                self.constraints,
                self.goals,
                self._achieved[member],
                self._unguided[member, -1],
                strict=True,
            )
            if goal.miss(value) > (TARGET_TOLERANCE if goal.low == goal.high else BOUND_TOLERANCE)
            for units in [f" {constraint.units}".rstrip()]
        ]
        if faults:
            conflict = "; the constraints may be in conflict" if len(self.goals) > 1 else ""
            raise InputError(
                f"the scenario cannot be met by member {member}: {'; '.join(faults)}{conflict}"
            )

    def _locate(self, region: Any) -> Tensor:
        if id(region) not in self._masks:
            inputs = self.rollout.inputs
            grid, covered = inputs.grid, inputs.coverage
            mask = covered if region is None else region_mask(region, grid)[grid.north_up]
            if not (mask & covered).any():
                raise InputError(
                    f"{inputs.name}: the region has no pixel with radar coverage, so no value "
                    f"can be reached; {grid.extent}"
                )
            if (mask & ~covered).any():
                logger.warning(
                    "only the %.0f%% of the region that has coverage counts",
                    100 * covered[mask].mean(),
                )
            self._masks[id(region)] = torch.from_numpy(mask & covered).to(
                self.rollout.blocks[0].device
            )
        return self._masks[id(region)]


def _requested(goal: Goal) -> float:
    return goal.low if math.isfinite(goal.low) else goal.high


def times_covariance(latents: Tensor, step_minutes: float, longest: float) -> Tensor:
    """Multiply by a smooth model of the noise's covariance at scales up to `longest` latents."""

    def distances(axis: int) -> Tensor:
        places = torch.arange(latents.shape[axis], device=latents.device, dtype=latents.dtype)
        return (places[:, None] - places).abs()

    product = latents.clone()
    product[..., 0] = 0
    with torch.autocast(latents.device.type, enabled=False):
        for octave, (share, minutes) in enumerate(INTENSITY_SCALES):
            if octave and 2**octave > longest:
                break
            in_time = (-distances(1) * step_minutes / minutes).exp()
            # Clamped, as tiny values would be subnormal and slow.
            down, across = (
                (-(distances(a) / 2**octave).square().clamp_max(30)).exp() for a in (2, 3)
            )
            product[..., 0] += share * torch.einsum(
                "st,btyx->bsyx", in_time, down @ latents[..., 0] @ across
            )
    return product


def _spread(block: Block, gradient: Tensor) -> Tensor:
    direction = times_covariance(gradient, block.step_minutes, 8 / block.pixel_km)
    size = direction.abs()
    return direction * size.add_(1e-3 * size.max() + 1e-30).rsqrt_()

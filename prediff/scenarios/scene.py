"""Builds the `Scene` that constraints read, from prediff's own motion, regions and rain scale."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.geometry.motion import LATTICE, Motion, to_pixels
from prediff.geometry.regions import Regions
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.rollout import Rollout
from prediff.scenarios.requests import Request, to_vil
from prediff_autoencoder import to_log_rain
from prediff_guidance import Scene

logger = logging.getLogger(__name__)


def make_scene(rollout: Rollout, box: Box, requests: Sequence[Request]) -> Scene:
    """The scene in a box of the north-up grid."""
    inputs, device = rollout.inputs, rollout.model.device
    latest = torch.from_numpy(inputs.frames[-1][box.region]).to(device)
    covered = torch.from_numpy(inputs.coverage[box.region]).to(device)
    cells = box.snapped(LATTICE)
    velocity = to_pixels(inputs.motion.crop(cells).velocity, cells.shape)[box.within(cells).region]
    vil = requests[0].vil
    return Scene(
        (to_vil(latest) if vil else latest).where(covered, torch.nan),
        torch.from_numpy(velocity).to(device),
        rollout.leads,
        inputs.step_minutes,
        inputs.grid.pixel_km,
        _Masks(inputs, box, device, requests),
        advection(inputs.motion, box, box),
        torch.clone if vil else to_log_rain,  # VIL codes are logarithmic already.
    )


def advection(motion: Motion, source: Box, box: Box) -> Callable[[Tensor, int], Tensor]:
    """A differentiable way to carry fields (n, y, x) of `source` by some steps into `box`."""
    cells = box.snapped(LATTICE)

    @cache
    def departures(steps: int, device: torch.device) -> Tensor:
        moved = to_pixels(motion.departures(cells, steps)[-1], cells.shape)
        pixels = np.indices(box.shape).transpose(1, 2, 0) + box.within(source).origin
        centres = pixels[..., ::-1] + moved[box.within(cells).region] + 0.5
        return torch.tensor(2 * centres / source.shape[::-1] - 1, dtype=torch.float32).to(device)

    def advect(fields: Tensor, steps: int) -> Tensor:
        grid = departures(steps, fields.device)
        return F.grid_sample(fields[None], grid[None], align_corners=False)[0]

    return advect


class _Masks:
    """From a region to the mask of its covered pixels in a box."""

    def __init__(
        self, inputs: NowcastInput, box: Box, device: torch.device, requests: Sequence[Request]
    ) -> None:
        self._inputs, self._box, self._device = inputs, box, device
        self._by_value = cache(self._mask)
        self._own = [
            (each.constraint.region, self._mask(each.constraint.region, each)) for each in requests
        ]

    def __call__(self, region: Any) -> Tensor:
        for known, mask in self._own:
            if region is known:
                return mask
        # A measure may compute regions of its own, anew in each call.
        is_box = isinstance(region, list | tuple) and np.ndim(region) == 1
        if is_box:
            return self._by_value(tuple(map(float, region)))
        return self._by_value(region) if isinstance(region, str | None) else self._mask(region)

    def _mask(self, region: Any, request: Request | None = None) -> Tensor:
        inputs, grid, covered = self._inputs, self._inputs.grid, self._inputs.coverage
        asked, on_grid = covered, 1.0
        if region is not None:
            footprint, asked = Regions(grid).footprint(region), np.zeros(grid.shape, bool)
            asked.flat[footprint.pixels], on_grid = True, footprint.on_grid
            asked = asked[grid.north_up]
        mask, name = asked & covered, request.place if request and request.place else "the region"
        if not mask.any():
            raise InputError(
                f"{inputs.name}: {name} has no pixel with radar coverage, so no value can be "
                f"reached; {grid.extent}"
            )
        if request and (share := on_grid * mask.sum() / asked.sum()) < 0.995:
            logger.warning("only the %.0f%% of %s that has coverage counts", 100 * share, name)
        inside = mask[self._box.region]
        if inside.sum() < mask.sum():
            raise InputError(
                "a constraint reads pixels outside its own region; set `local = False` in its class"
            )
        return torch.from_numpy(inside.copy()).to(self._device)

"""Lays a scenario that was guided in one box into a larger grid."""

from collections.abc import Iterator
from functools import cached_property
from itertools import repeat

import numpy as np
from torch import Tensor

from prediff.geometry.boxes import Box
from prediff.nowcast.nowcaster import Nowcaster
from prediff.scenarios.members import Members
from prediff.scenarios.scenario import Scenario


class Tiles:
    """Every tile is made with the shifted white noise, so the guided box leaves no seam."""

    def __init__(self, nowcaster: Nowcaster, scenario: Scenario) -> None:
        self._nowcaster, self._scenario = nowcaster, scenario

    def fields(self, box: Box) -> Iterator[np.ndarray]:
        """Each member (lead, y, x) in a box of the north-up grid."""
        guided = self._scenario.source.box
        both = box & guided
        for field, (rain, _) in zip(self._shifted(box), self._guided, strict=True):
            if min(both.shape) > 0:  # Boxes agree only closely, and the request is met exactly.
                field = field.copy()
                field[(..., *both.within(box).region)] = rain[(..., *both.within(guided).region)]
            yield field

    @cached_property
    def _guided(self) -> list[tuple[np.ndarray, Tensor | None]]:
        return list(self._scenario.guided())

    def _shifted(self, box: Box) -> Iterator[np.ndarray]:
        nowcaster, source, count = self._nowcaster, self._scenario.source, len(self._guided)
        inputs, leads, seed = source.rollout.inputs, source.rollout.leads, source.rollout.seed
        if inputs.may_get_wet(leads, box) is None:
            yield from repeat(np.broadcast_to(np.float32(0), (leads, *box.shape)), count)
            return
        tile = Members(nowcaster, inputs, box, leads, seed)
        theirs, ours = source.shared_with(tile)
        for batch in tile.function().batches(count):
            numbers = range(count)[batch]
            white = tile.white(numbers)
            for noise, (_, shift) in zip(white, self._guided[batch], strict=True):
                noise[ours] += 0 if shift is None else shift[theirs]
            yield from tile.rain(numbers, white).cpu().numpy()

"""Several networks as one forecaster: a deep ensemble, or draws of Monte Carlo dropout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.hardware import side_by_side
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.nowcaster import Nowcaster
from prediff.nowcast.variance import DRAWS, VarianceSplit, between_networks, count_rounds

MAX_NETWORKS = 50
DETERMINISTIC_DRAWS = 20


class Committee(Forecaster):
    """The networks make the members in turn, and the forecast says how much they disagree.

    With two or more members, a forecast gains `aleatoric_variance` and `epistemic_variance`
    (time, y, x) in (mm/h)^2.

    Args:
        networks: 2 to 50 trained models, either all deterministic or none.
        name: What forecast files call it; by default the networks' names joined by "+".

    Example:
        >>> import prediff
        >>> committee = prediff.Committee.of_dropout(prediff.Nowcaster.from_pretrained(), draws=2)
        >>> committee.name
        'default@dropout=2'
    """

    def __init__(self, networks: Sequence[Nowcaster], name: str = "") -> None:
        self.networks, self.name = list(networks), name or "+".join(n.name for n in networks)
        _check_count(len(networks), self.name)
        if len({network.model.deterministic for network in networks}) > 1:
            raise InputError(f"{self.name}: either all models must be deterministic, or none")
        self.most_members = len(networks) if networks[0].model.deterministic else None
        self.context_frames = max(network.context_frames for network in networks)
        self.tile_pixels = networks[0].tile_pixels
        self.training_dates = frozenset().union(*(n.training_dates for n in networks))
        self.trained_on = sorted({source for n in networks for source in n.trained_on or []})

    @classmethod
    def of_dropout(cls, nowcaster: Nowcaster, draws: int | None = None) -> Committee:
        """Fixed draws of one model's dropout: by default 5, or 20 of a deterministic model."""
        if not nowcaster.model.config.dropout:
            raise InputError(f"{nowcaster.name}: was trained without dropout; set model.dropout")
        if draws is None:
            draws = DETERMINISTIC_DRAWS if nowcaster.model.deterministic else DRAWS
        name = f"{nowcaster.name}@dropout={draws}"
        _check_count(draws, name)
        return cls(
            [nowcaster.with_model(nowcaster.model.with_frozen_dropout(n)) for n in range(draws)],
            name,
        )

    def provenance(self) -> dict[str, Any]:
        each = [{k: str(v) for k, v in network.provenance().items()} for network in self.networks]
        keys = dict.fromkeys(key for about in each for key in about)
        joined = {key: " + ".join(dict.fromkeys(a.get(key, "none") for a in each)) for key in keys}
        return joined | super().provenance()

    def novelty(self, inputs: NowcastInput) -> float:
        distinct = {network.checksum: network for network in self.networks}.values()
        return float(np.fmax.reduce([n.novelty(_trimmed(inputs, n)) for n in distinct]))

    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        return self._in_turn(self._turns(inputs, box, members, leads, seed), members)

    def variance_split(
        self, inputs: NowcastInput, members: int, leads: int, seed: int
    ) -> Callable[[Box], VarianceSplit] | None:
        rounds = 0 if self.most_members else count_rounds(members, len(self.networks))

        def split(box: Box) -> VarianceSplit:
            turns = self._turns(inputs, box, members, leads, seed, rounds)
            between = partial(
                between_networks, (list(self._one_each(turns)) for _ in range(rounds))
            )
            made = self._in_turn(turns, members)
            return VarianceSplit(len(turns), between if rounds else None, made)

        return split if members > 1 else None

    def _turns(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int, rounds: int = 0
    ) -> list[Iterator[np.ndarray]]:
        """Each network's share of the members, and then its member of each round."""
        turns = []
        for first, network in enumerate(self.networks):
            own = range(first, members, len(self.networks))
            # In the rounds, a network with a posterior keeps to one draw, which is epistemic too.
            numbers, drawn = [*own, *range(rounds)], [*own, *[first] * rounds]
            given = _trimmed(inputs, network), box, numbers, leads, seed, drawn
            turns.append(network.sample_numbered(*given))
        return turns

    def _in_turn(self, turns: Sequence[Iterator[np.ndarray]], members: int) -> Iterator[np.ndarray]:
        for made in range(0, members, len(turns)):
            yield from self._one_each(turns[: members - made])

    def _one_each(self, turns: Sequence[Iterator[np.ndarray]]) -> Iterator[np.ndarray]:
        """The next member of each network, on threads if all of them allow it."""
        threaded = all(network.batch_map is side_by_side for network in self.networks)
        return side_by_side(next, turns) if threaded else map(next, turns)


def _check_count(networks: int, name: str) -> None:
    if not 2 <= networks <= MAX_NETWORKS:
        raise InputError(f"{name}: it takes 2 to {MAX_NETWORKS} networks, not {networks}")


def _trimmed(inputs: NowcastInput, network: Nowcaster) -> NowcastInput:
    if len(inputs.frames) == network.context_frames:
        return inputs
    return replace(inputs, frames=inputs.frames[-network.context_frames :])

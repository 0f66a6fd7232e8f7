"""Splits the members' variance into the weather's part and the model's (law of total variance)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from prediff.io.writers.images import ImageVariable

DRAWS = 5  # the networks that are drawn to see how much they disagree
MOST_ROUNDS = 8
_UNITS = {"units": "mm2 h-2"}
ALEATORIC = ImageVariable(
    "aleatoric_variance",
    ("time",),
    {"long_name": "variance of the rain rate among the members of one network"} | _UNITS,
)
EPISTEMIC = ImageVariable(
    "epistemic_variance",
    ("time",),
    {"long_name": "variance of the mean rain rate among networks"} | _UNITS,
)


def count_rounds(members: int, networks: int) -> int:
    """The rounds for `between_networks` that cost about as much as the members."""
    return min(max(math.ceil(members / networks), 2), MOST_ROUNDS)


def between_networks(rounds: Iterable[Sequence[np.ndarray]]) -> np.ndarray:
    """The variance of the networks' means, without bias, from two or more rounds of members.

    In a round, each network makes one member from the same noise. The covariance over networks of
    two rounds then holds no share of either's noise, which a variance of few-member means would.
    """
    total: Any = 0
    squares: Any = 0
    for count, members in enumerate(rounds, 1):  # noqa: B007
        departures = np.stack(members)
        departures -= departures.mean(0)
        total += departures
        squares += np.einsum("n...,n...->...", departures, departures)
    return (np.einsum("n...,n...->...", total, total) - squares) / (
        count * (count - 1) * (len(total) - 1)
    )


class VarianceSplit:
    """Tallies members that `networks` made in turn. A single network has no epistemic part.

    Args:
        networks: How many there are.
        between: Gives `between_networks` once the members are made; None if each makes just one.
        members: The members (lead, y, x), which share their conditions with those of `between`.
    """

    def __init__(
        self,
        networks: int,
        between: Callable[[], np.ndarray] | None,
        members: Iterable[np.ndarray] = (),
    ) -> None:
        self._networks, self._between, self.members, self._count = networks, between, members, 0
        self.variables = [ALEATORIC, EPISTEMIC] if networks > 1 else [ALEATORIC]
        self._mean: Any = 0
        self._squares: Any = 0

    def add(self, rates: np.ndarray) -> None:
        self._count += 1
        departure = rates - self._mean
        self._squares += np.square(departure) * (1 - 1 / self._count)
        self._mean += departure / self._count

    def images(self) -> Iterator[tuple[ImageVariable, np.ndarray]]:
        count, total = self._count, self._squares / (self._count - 1)
        if self._networks == 1:
            yield ALEATORIC, total
            return
        epistemic, share = total, 1.0
        if self._between:
            # Members of one network share its mean, so their variance holds less than all of it.
            sizes = np.bincount(np.arange(count) % self._networks)
            share = float(count - np.square(sizes).sum() / count) / (count - 1)
            epistemic = np.clip(self._between(), 0, total / share)
        yield ALEATORIC, np.maximum(total - share * epistemic, 0)
        yield EPISTEMIC, epistemic

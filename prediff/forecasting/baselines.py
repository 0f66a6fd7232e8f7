"""The forecasts that any model must beat."""

from collections.abc import Iterator

import numpy as np

from prediff.forecasting.forecaster import Forecaster
from prediff.forecasting.situation import Situation


class Persistence(Forecaster):
    """The newest frame, unchanged."""

    name = "persistence"
    deterministic = True

    def sample(
        self, situation: Situation, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        yield np.repeat(situation.frames[-1:], leads, axis=0)


class Extrapolation(Forecaster):
    """The newest frame carried along the motion; NaN where rain would come from unseen places."""

    name = "extrapolation"
    deterministic = True

    def sample(
        self, situation: Situation, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        yield situation.extrapolate(leads)

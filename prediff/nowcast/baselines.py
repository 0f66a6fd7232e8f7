"""The forecasts that any model must beat."""

from collections.abc import Iterator

import numpy as np

from prediff.geometry.boxes import Box
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.inputs import NowcastInput


class Persistence(Forecaster):
    """The newest frame, unchanged."""

    name = "persistence"
    most_members = 1

    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        yield np.repeat(inputs.frames[-1:, *box.region], leads, axis=0)


class Extrapolation(Forecaster):
    """The newest frame carried along the motion; NaN where rain would come from unseen places."""

    name = "extrapolation"
    most_members = 1

    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        yield inputs.extrapolate(leads, box)

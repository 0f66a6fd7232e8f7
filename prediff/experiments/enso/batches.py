"""Training batches of SST windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from prediff.experiments.enso.config import EnsoSchedule
from prediff.experiments.enso.index import CONTEXT_MONTHS, FUTURE_MONTHS, WINDOW_MONTHS
from prediff.experiments.enso.series import Series, calendar_months


class Batch(NamedTuple):
    """Anomalies (batch, month, lat, lon), and each window's first calendar month, from 0."""

    past: Tensor
    future: Tensor
    month: Tensor


@dataclass(frozen=True)
class Stretch:
    """A series on a model's cells.

    Attributes:
        sst: (month, lat, lon).
        starts, months: The position and the calendar month at which each window begins.
        held_out: Whether its windows are left as they are.
    """

    sst: np.ndarray
    starts: np.ndarray
    months: np.ndarray
    held_out: bool

    @classmethod
    def of(cls, series: Series, cells: tuple[np.ndarray, np.ndarray], held_out: bool) -> Self:
        starts = series.starts
        return cls(series.on(*cells), starts, calendar_months(series.months[starts]), held_out)

    def window(self, number: int) -> np.ndarray:
        return self.sst[self.starts[number] :][:WINDOW_MONTHS].copy()


def cut(pool: Sequence[Stretch], rng: np.random.Generator, schedule: EnsoSchedule) -> Batch:
    """Random windows. Those for training are blended, and their contexts get noise."""
    windows, months = [], []
    for chosen in rng.integers(len(pool), size=max(schedule.batch_frames // FUTURE_MONTHS, 1)):
        stretch = pool[int(chosen)]
        number = int(rng.integers(len(stretch.starts)))
        window, month = stretch.window(number), stretch.months[number]
        if not stretch.held_out:
            if rng.random() < schedule.mixing:
                other = stretch.window(int(rng.choice(np.flatnonzero(stretch.months == month))))
                angle = rng.uniform(0, 2 * np.pi)  # A turn keeps the variance.
                window = np.cos(angle) * window + np.sin(angle) * other
            window[:CONTEXT_MONTHS] += rng.normal(0, schedule.noise, window[:CONTEXT_MONTHS].shape)
        windows.append(window)
        months.append(month)
    past, future = torch.tensor(np.stack(windows)).float().tensor_split([CONTEXT_MONTHS], dim=1)
    return Batch(past, future, torch.tensor(months))

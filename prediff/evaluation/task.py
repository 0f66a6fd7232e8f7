"""What is to be forecast and how it is scored, whatever the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

Conversion = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Quantity:
    """What the frames hold. For scoring they are divided by `scale`, and 0 under `floor`."""

    units: str
    thresholds: tuple[float, ...]
    data_range: float
    scale: float = 1
    floor: float = 0
    to_rain: Conversion = np.asarray
    from_rain: Conversion = np.asarray

    def for_scoring(self, frames: np.ndarray) -> np.ndarray:
        values = np.asarray(frames, np.float32) / np.float32(self.scale)
        if self.floor:
            values *= ~(values < self.floor)
        return values


@dataclass(frozen=True)
class Window:
    """`context` (time, y, x) is all that a forecaster sees; `truth` (lead, y, x) follows it."""

    id: str
    context: xr.DataArray
    truth: np.ndarray

    @property
    def step(self) -> np.timedelta64:
        return self.context["time"].values[-1] - self.context["time"].values[-2]

    @property
    def usable(self) -> bool:
        return bool(np.isfinite(self.context.values).any(axis=(1, 2)).all())


@dataclass(frozen=True)
class Event:
    """Windows that share a storm, and so are resampled together. `read` yields them in order."""

    id: str
    window_ids: list[str]
    read: Callable[[], Iterator[tuple[xr.DataArray, np.ndarray]]]
    factors: dict[str, str] = field(default_factory=dict)

    def windows(self) -> Iterator[Window]:
        for name, (context, truth) in zip(self.window_ids, self.read(), strict=False):
            yield Window(name, context, truth)


@dataclass(frozen=True)
class Task:
    """`protocol` records every choice that changes a score, and `data` says what was scored."""

    protocol: dict[str, Any]
    data: dict[str, Any]
    quantity: Quantity
    lead_minutes: list[float]
    events: list[Event]

    @property
    def window_ids(self) -> list[str]:
        return [name for event in self.events for name in event.window_ids]

    def slots(self, window: Window) -> list[int]:
        """Each lead counts under the first of `lead_minutes` that is not before it."""
        minutes = np.arange(1, len(window.truth) + 1) * window.step / np.timedelta64(1, "m")
        return np.searchsorted(self.lead_minutes[:-1], minutes - 1e-6).tolist()

    def limited(self, windows: int | None) -> "Task":
        if windows is None or windows >= len(self.window_ids):
            return self
        events = []
        for event in self.events:
            if windows > 0:
                events.append(replace(event, window_ids=event.window_ids[:windows]))
            windows -= len(event.window_ids)
        return replace(self, events=events, data=self.data | {"subset": True})

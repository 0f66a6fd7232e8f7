"""What is to be forecast and how it is scored, whatever the data."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr

from prediff.evaluation.experiment import Experiment

Conversion = Callable[[np.ndarray], np.ndarray]
Frames = Iterator[tuple[xr.DataArray, np.ndarray]]

DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Quantity:
    """What the frames hold.

    Attributes:
        units: The units of the scores.
        thresholds, data_range: In the units of the frames.
        scale, floor: For scoring, frames are divided by `scale`, and set to 0 under `floor`.
        to_rain, from_rain: Convert the frames to mm/h and back, for models of rain.
    """

    units: str
    thresholds: tuple[float, ...]
    data_range: float
    scale: float = 1
    floor: float = 0
    to_rain: Conversion = np.asarray
    from_rain: Conversion = np.asarray

    def for_scoring(self, frames: np.ndarray) -> np.ndarray:
        """A float32 copy in the units of the scores."""
        values = np.asarray(frames, np.float32) / np.float32(self.scale)
        if self.floor:
            values[values < self.floor] = 0
        return values


@dataclass(frozen=True)
class Case:
    """A window to score. A forecaster sees `context` (time, y, x); `truth` (lead, y, x) follows."""

    id: str
    context: xr.DataArray
    truth: np.ndarray

    @property
    def step(self) -> np.timedelta64:
        return self.context["time"].values[-1] - self.context["time"].values[-2]

    @property
    def usable(self) -> bool:
        """Whether every context frame has data, and there is a pixel to score."""
        observed = np.isfinite(self.context.values)
        return bool(observed.any((1, 2)).all() and (np.isfinite(self.truth) & observed[-1]).any())


@dataclass(frozen=True)
class Span:
    """Where a window lies, known before it is read.

    Attributes:
        id: The window's id.
        position: The index of its first frame in the event's data.
        first, start, last: The times of its first frame, last context frame and last lead.
        inputs: The names of the user's files or folders that it comes from.
    """

    id: str
    position: int
    first: np.datetime64
    start: np.datetime64
    last: np.datetime64
    inputs: tuple[str, ...] = ()

    @property
    def dates(self) -> set[str]:
        first, last = np.array([self.first, self.last], "datetime64[D]")
        return set(map(str, np.arange(first, last + DAY, DAY)))


@dataclass(frozen=True)
class Event:
    """Windows that share a storm, and so are resampled together.

    Attributes:
        read: Yields the context and truth of the windows that begin at the given positions.
        factors: What kind of event it is; scores are broken down by each.
    """

    id: str
    spans: list[Span]
    read: Callable[[Sequence[int]], Frames]
    factors: dict[str, str] = field(default_factory=dict)

    def windows(self) -> Iterator[Case]:
        frames = self.read([span.position for span in self.spans])
        for span, (context, truth) in zip(self.spans, frames, strict=True):
            yield Case(span.id, context, truth)


@dataclass(frozen=True)
class Task:
    """The windows of one protocol on one data set.

    Attributes:
        protocol: Every choice that changes a score.
        data: What is scored, for the results file.
        dated: Whether the spans' times are real.
        experiment: Its own models and scores, if it is not about rain.
    """

    protocol: dict[str, Any]
    data: dict[str, Any]
    quantity: Quantity
    lead_minutes: list[float]
    events: list[Event]
    dated: bool = True
    experiment: Experiment | None = None

    @property
    def spans(self) -> list[Span]:
        return [span for event in self.events for span in event.spans]

    @property
    def window_ids(self) -> list[str]:
        return [span.id for span in self.spans]

    @property
    def dates(self) -> set[str]:
        """The ISO dates (UTC) that the windows touch."""
        return {date for span in self.spans for date in span.dates} if self.dated else set()

    @property
    def is_radar(self) -> bool:
        """Only radar contexts carry their true times and grid."""
        return self.protocol["name"] == "radar"

    def slots(self, window: Case) -> list[int]:
        """Each lead counts under the first of `lead_minutes` that is not before it."""
        minutes = np.arange(1, len(window.truth) + 1) * window.step / np.timedelta64(1, "m")
        return np.searchsorted(self.lead_minutes[:-1], minutes - 1e-6).tolist()

    def only(self, window_ids: Collection[str]) -> Task:
        """The task with these windows alone, marked as a subset if any is dropped."""
        kept = set(window_ids)
        if kept.issuperset(self.window_ids):
            return self
        events = [replace(e, spans=[s for s in e.spans if s.id in kept]) for e in self.events]
        events = [event for event in events if event.spans]
        return replace(self, events=events, data=self.data | {"subset": True})

    def limited(self, windows: int | None) -> Task:
        """Only the first so many windows."""
        return self.only(self.window_ids[:windows])

    def disjoint(self) -> Task:
        """Only windows whose contexts hold no frame of another's truth; earlier ones go first.

        Radar events are compared with each other too, since two files may show one storm.
        """
        kept: list[Span] = []
        for spans in [self.spans] if self.is_radar else [event.spans for event in self.events]:
            hidden_until = min(span.first for span in spans) - DAY
            for _, together in groupby(sorted(spans, key=attrgetter("start")), attrgetter("start")):
                safe = [span for span in together if span.first > hidden_until]
                hidden_until = max([hidden_until, *(span.last for span in safe)])
                kept += safe
        return self.only([span.id for span in kept])

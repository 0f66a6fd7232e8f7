"""An index of a radar archive: which runs of frames can be trained on, and which are held out."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.io.readers import scan_paths
from prediff.io.readers.files import Paths
from prediff.io.readers.source import ReadOptions, Source
from prediff.io.series import Series
from prediff.io.times import MINUTE, changes_of_step, round_stamps, time_step

logger = logging.getLogger(__name__)
SHORTEST_FUTURE = 2
EVENT_FRAMES = 16
SOURCE_BALANCE = 0.4  # A producer is drawn in proportion to its frames to this power.


@dataclass(frozen=True)
class Run:
    """Frames of one series that follow each other with no gap."""

    series: Series
    positions: range

    @cached_property
    def step_minutes(self) -> float:
        """The run's own step, since a radar's may change over the years."""
        return float(time_step(self.series.times[self.positions]) / MINUTE)

    @property
    def producer(self) -> str:
        """The `source` that the files credit, or an empty string."""
        return self.series.newest.credit.get("source", "")


@dataclass(frozen=True)
class Split:
    """Runs to draw from, each with the probability in `weights`."""

    runs: list[Run]
    weights: np.ndarray

    @classmethod
    def balanced(cls, runs: list[Run]) -> Split:
        """Keeps the producer with the most frames from crowding out the others."""
        frames: Counter[str] = Counter()
        for run in runs:
            frames[run.producer] += len(run.positions)
        weights = np.array(
            [len(run.positions) * frames[run.producer] ** (SOURCE_BALANCE - 1) for run in runs]
        )
        return cls(runs, weights / weights.sum())

    def draw(self, rng: np.random.Generator) -> Run:
        """A random run."""
        return self.runs[rng.choice(len(self.runs), p=self.weights)]


def open_archive(
    paths: Paths, units: str | None = None, variable: str | None = None, **options: Any
) -> list[Series]:
    """Sort files into series. Those of a series share a folder, grid and units, but no time.

    Damaged files are named in the log and left out, and so are totals that overlap.

    Args:
        paths: Radar files or folders.
        units, variable, options: Those of `ReadOptions`.
    """
    settings = ReadOptions(units, variable, **options)
    scan = scan_paths(paths, settings)
    scan.report()
    groups: dict[tuple[object, ...], list[list[Source]]] = defaultdict(list)
    taken: dict[int, set[int]] = defaultdict(set)
    for source in scan.sources:
        times = round_stamps(source.times).astype(int).tolist()
        candidates = groups[_kind_of(source)]
        for group in candidates:
            if group[0].grid.matches(source.grid) and taken[id(group)].isdisjoint(times):
                break
        else:
            candidates.append(group := [])
        group.append(source)
        taken[id(group)].update(times)
    return _usable([Series(group, zr=settings.zr) for kind in groups.values() for group in kind])


def _usable(archive: list[Series]) -> list[Series]:
    usable, faults = [], []
    for series in archive:
        middle = len(series.times) // 2
        sample = range(len(series.times))[max(middle - 1, 0) : middle + 2]
        if series.overlap(sample) is not None:
            faults.append(f"{series.newest.name}: its totals overlap, so they show no motion")
            continue
        if len(sample) == 3:
            series.read_checked(sample)
        usable.append(series)
    if not usable:
        raise InputError(faults[0])
    for fault in faults:
        logger.warning("%s; left out", fault)
    return usable


def _kind_of(source: Source) -> tuple[object, ...]:
    period = None if source.periods is None else round(source.periods[-1] / MINUTE)
    # A long file is an event of its own, as its coordinates may be local to it. Shorter ones, such
    # as hourly files, continue each other.
    event = source.name if len(source.times) >= EVENT_FRAMES else None
    return source.path.parent, source.grid.shape, source.units, period, event


def unbroken_runs(series: Series, labels: np.ndarray, shortest: int) -> list[Run]:
    """Cut a series at its gaps and where its step or its labels change, and drop short runs."""
    if len(series.times) < max(shortest, 2):
        return []
    breaks = np.flatnonzero(changes_of_step(series.times) | (labels[1:] != labels[:-1])) + 1
    spans = (range(start, stop) for start, stop in pairwise([0, *breaks, len(labels)]))
    return [Run(series, span) for span in spans if len(span) >= shortest]


def split_by_date(
    archive: Sequence[Series], context_frames: int, dates: Iterable[date], share: float
) -> tuple[Split, Split, list[date]]:
    """Training and validation runs, and the dates held out: any of `dates`, or else a `share`."""
    days = np.unique(np.concatenate([series.times.astype("datetime64[D]") for series in archive]))
    listed = np.array(list(dates), "datetime64[D]")
    held_out = np.intersect1d(listed, days) if len(days) > 1 else days[:0]
    if absent := [str(day) for day in np.setdiff1d(listed, days)]:
        logger.info("the data has no frames on the config's validation dates %s", ", ".join(absent))
    if not len(held_out) and share and len(days) > 1:
        count = min(max(round(share * len(days)), 1), len(days) - 1)
        held_out = days[((np.arange(count) + 0.5) * len(days) / count).astype(int)]

    shortest = context_frames + SHORTEST_FUTURE
    runs: dict[bool, list[Run]] = {False: [], True: []}
    for series in archive:
        validation = np.isin(series.times.astype("datetime64[D]"), held_out)
        for run in unbroken_runs(series, validation, shortest):
            runs[bool(validation[run.positions[0]])].append(run)
    if not runs[False]:
        raise InputError(f"the data has no {shortest} frames in a row outside the validation dates")
    return Split.balanced(runs[False]), Split.balanced(runs[True]), held_out.tolist()

"""Describes the radar frames in files and folders, and reports the files that cannot be read."""

import logging
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath

import numpy as np

from prediff.errors import InputError, NoFrames
from prediff.io.readers.containers import RadarFile, container_of
from prediff.io.readers.files import Paths, existing_paths, find_files, near_span, scan_latest
from prediff.io.readers.formats import ENDINGS, FORMATS, reader_of
from prediff.io.readers.names import name_order, name_pattern, time_in_name
from prediff.io.readers.source import Damaged, NotObserved, ReadOptions, Source, reading
from prediff.io.times import parse_span

logger = logging.getLogger(__name__)
MAX_REPORTED = 10


@dataclass
class Scan:
    """What a look at some files found.

    Attributes:
        sources: The observed frames.
        damaged: The fault of each file that should be radar but cannot be read, by its name.
        forecasts: The same for the files that hold a forecast.
        unknown: The same for the files in no known format.
    """

    sources: list[Source] = field(default_factory=list)
    damaged: dict[str, InputError] = field(default_factory=dict)
    forecasts: dict[str, InputError] = field(default_factory=dict)
    unknown: dict[str, InputError] = field(default_factory=dict)

    def require_newest(self) -> None:
        """Refuse if the newest file is damaged, since the frames before it would pass for now."""
        source = max(self.sources, key=lambda source: source.times.max())
        ours = time_in_name(PurePath(source.name))
        for name, fault in self.damaged.items():
            if (theirs := time_in_name(PurePath(name))) is not None:
                later = theirs > (source.times.max() if ours is None else ours)
            else:
                later = ours is None and name_order(name) > name_order(source.name)
            if later:
                raise fault

    def report(self) -> None:
        """Name the damaged files in the log."""
        for fault in list(self.damaged.values())[:MAX_REPORTED]:
            logger.warning("%s; treated as absent", fault)
        if more := list(self.damaged)[MAX_REPORTED:]:
            logger.warning("also damaged, and treated as absent: %s", ", ".join(more))


def scan_paths(
    paths: Paths, options: ReadOptions, frames: int | None = None, end: np.datetime64 | None = None
) -> Scan:
    """Describe the files, or at least those of the last `frames` frames up to `end`.

    It is an error if they hold no observed frame.
    """
    named, scan = existing_paths(paths), Scan()
    files, found = find_files(named), dict[Path, list[Source]]()
    first, last = parse_span(options.start, options.end)

    def sources_of(path: Path) -> list[Source]:
        if path not in found:
            found[path] = _scan_or_recall(path, options, scan)
        return found[path]

    if options.start or options.end:
        files = near_span(files, first, last)
    if frames:
        every = scan_latest(files, sources_of, frames, last if options.end and end is None else end)
    else:
        every = [source for path in files for source in sources_of(path)]
    scan.sources = [told for source in every if len((told := source.told(options)).times)]

    # A file of unknown content is damaged radar if it was named, or is named like radar.
    patterns = {name_pattern(PurePath(source.name)) for source in every} if scan.unknown else ()
    given = set(map(str, named))
    for name, fault in scan.unknown.items():
        like_radar = name.lower().endswith(ENDINGS) or name_pattern(PurePath(name)) in patterns
        if name in given or like_radar:
            scan.damaged[name] = fault
    if scan.sources:
        return scan
    if every:
        raise NoFrames(f"{named[0]}: no frames between --start and --end")
    nothing = NoFrames(f"{named[0]}: no radar files ({FORMATS}) in it")
    raise next(iter([*scan.damaged.values(), *scan.forecasts.values()]), nothing)


def scan_file(file: RadarFile, options: ReadOptions, scan: Scan) -> list[Source]:
    """The sources in a file or container. What it passes over is noted in `scan`."""
    try:
        with reading(file.name):
            head = file.head()
            if members := container_of(head):
                return [
                    each for member in members(file) for each in scan_file(member, options, scan)
                ]
            if reader := reader_of(file, head, options.importer):
                return [replace(s, path=file.path) for s in reader(file, options) if len(s.times)]
        scan.unknown[file.name] = Damaged(f"{file.name}: not a {FORMATS} file")
    except Damaged as fault:
        scan.damaged[file.name] = Damaged(str(fault))  # Its traceback would keep the file open.
    except NotObserved as fault:
        scan.forecasts[file.name] = NotObserved(str(fault))
    return []


def _scan_or_recall(path: Path, options: ReadOptions, scan: Scan) -> list[Source]:
    """A watched folder is scanned again and again, so recent files are kept until they change."""
    file = RadarFile(str(path), path)
    try:
        status = path.stat()
    except OSError:  # It is gone, which `scan_file` reports.
        status = None
    if not status or path.is_dir():  # A store grows without a change to its folder.
        return scan_file(file, options, scan)
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    recalled = _recent_sources(path, version, repr(options))
    if recalled:
        return recalled
    passed_over = len(scan.damaged) + len(scan.forecasts)
    sources = scan_file(file, options, scan)
    if len(scan.damaged) + len(scan.forecasts) == passed_over:
        recalled += sources
    return sources


@lru_cache(256)  # more than the six hours that are searched for an outage
def _recent_sources(*key: object) -> list[Source]:
    return []

"""Finds radar files in folders, and among thousands the few that a forecast needs."""

import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from prediff.errors import InputError
from prediff.io.readers.names import time_in_name
from prediff.io.readers.source import Source

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
ENDINGS = (
    *(".nc", ".nc4", ".cdf", ".h5", ".hf5", ".hdf", ".hdf5", ".zarr", ".npy", ".tif", ".tiff"),
    *(".grib2", ".grb2", ".grib2.gz", ".grb2.gz", ".pgm", ".pgm.gz", ".801.gif"),
)
FEW_FILES = 32


def existing_paths(paths: Paths) -> list[Path]:
    named = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(p) for p in paths]
    if not named:
        raise InputError("no radar files were given")
    for path in named:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    return named


def list_files(paths: Paths, endings: tuple[str, ...] = ENDINGS) -> list[Path]:
    """The named files and stores, and those with these endings below the named folders."""
    found: dict[Path, Path] = {}
    for path in existing_paths(paths):
        files = list(_below(path, endings)) if path.is_dir() and not is_zarr(path) else [path]
        if not files:
            raise InputError(f"{path}: no radar files ({', '.join(endings)}) in this folder")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in (".zgroup", "zarr.json"))


def scan_latest(
    files: list[Path], scan: Callable[[Path], Source | None], frames: int, end: np.datetime64 | None
) -> list[Source]:
    """At least the files of the last `frames` times up to `end`.

    Times in names only put the files in order; the times inside decide. If the two disagree among
    the files opened, or a name has no time, all files are opened.
    """
    scan = cache(scan)
    stamps = {file: time for file in files if (time := time_in_name(file)) is not None}
    if len(files) > FEW_FILES and sum(file not in stamps for file in files) <= FEW_FILES:
        ordered = sorted(stamps, key=stamps.__getitem__)

        def first_time(index: int) -> np.datetime64:
            source = next(filter(None, map(scan, ordered[index::-1])), None)
            return source.times.min() if source else np.datetime64(0, "s")

        late = np.timedelta64(15, "s")  # A frame may be stamped a little after its step.
        stop = (
            len(ordered)
            if end is None
            else bisect.bisect(range(len(ordered)), end + late, key=first_time)
        )
        chosen: list[Source] = []
        for source in filter(None, map(scan, ordered[:stop][::-1])):
            if len({each.times.min() for each in chosen}) > frames:
                break
            chosen.append(source)
        in_order = all(new.times.min() + late >= old.times.min() for new, old in pairwise(chosen))
        if chosen and in_order and not any(scan(file) for file in files if file not in stamps):
            return chosen
    return list(filter(None, map(scan, files)))


def _below(folder: Path, endings: tuple[str, ...]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not is_zarr(path):
            yield from () if path.is_symlink() else _below(path, endings)
        elif path.is_dir() or path.name.lower().endswith(endings):
            yield path

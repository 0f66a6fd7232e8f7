"""Finds radar files and hands each to the reader for its format."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import h5py

from prediff.errors import InputError
from prediff.radar.readers.cf import check_classic_is_whole, scan_netcdf
from prediff.radar.readers.knmi import IMAGE, scan_knmi
from prediff.radar.readers.odim import scan_odim
from prediff.radar.readers.source import Source, reading

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
SUFFIXES = (".nc", ".nc4", ".cdf", ".h5", ".hf5", ".hdf", ".hdf5")
FORMATS = "CF NetCDF, KNMI HDF5 or ODIM HDF5"
FORECAST_ATTRIBUTE = "prediff_format_version"


def scan_paths(paths: Paths, variable: str | None = None) -> list[Source]:
    return [_scan_file(file, variable) for file in list_files(paths)]


def list_files(paths: Paths) -> list[Path]:
    """The named files, and the radar files in and below the named folders, each once."""
    found: dict[Path, Path] = {}
    for path in existing_paths(paths):
        # Forecasts are often written beside the radar files that they were made from.
        files = [f for f in _files_below(path) if not _is_forecast(f)] if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: no {FORMATS} files ({', '.join(SUFFIXES)}) in this folder")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def existing_paths(paths: Paths) -> list[Path]:
    named = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(p) for p in paths]
    if not named:
        raise InputError("no radar files were given")
    for path in named:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    return named


def _files_below(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _is_forecast(path: Path) -> bool:
    if path.suffix != ".nc" or not h5py.is_hdf5(path):
        return False
    with reading(path), h5py.File(path) as file:
        return FORECAST_ATTRIBUTE in file.attrs


def _scan_file(path: Path, variable: str | None) -> Source:
    with reading(path):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                if IMAGE in file:
                    return scan_knmi(path, file)
                if "what" in file and "dataset1" in file:
                    return scan_odim(path, file, variable)
        else:
            with path.open("rb") as stream:
                if stream.read(3) != b"CDF":
                    raise InputError(f"{path}: not a {FORMATS} file")
            check_classic_is_whole(path)
        return scan_netcdf(path, variable)

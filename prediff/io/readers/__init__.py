"""Hands each radar file to the reader for its format."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from prediff.errors import InputError
from prediff.io.readers.arrays import scan_npy
from prediff.io.readers.cf import check_classic_is_whole, scan_cf
from prediff.io.readers.files import ENDINGS, Paths, existing_paths, list_files, scan_latest
from prediff.io.readers.geotiff import scan_geotiff
from prediff.io.readers.grib import scan_grib
from prediff.io.readers.importers import IMPORTERS_BY_ENDING, scan_with_pysteps
from prediff.io.readers.knmi import IMAGE, scan_knmi
from prediff.io.readers.odim import scan_odim
from prediff.io.readers.source import FORECAST_ATTRIBUTE, ReadOptions, Source, reading

FORMATS = "CF NetCDF, KNMI or ODIM HDF5, GRIB2, GeoTIFF or NumPy"


def scan_paths(
    paths: Paths, options: ReadOptions, frames: int | None = None, end: np.datetime64 | None = None
) -> list[Source]:
    """Describe the files, or at least those of the last `frames` frames up to `end`.

    prediff's own output is passed over, since it is often written beside the radar files.
    """
    named, scan = existing_paths(paths), partial(scan_file, options=options)
    files = list_files(named, ("",) if options.importer else ENDINGS)
    sources = (
        scan_latest(files, scan, frames, end) if frames else list(filter(None, map(scan, files)))
    )
    if not sources:
        raise InputError(f"{named[0]}: holds a forecast, not radar")
    return sources


def scan_file(path: Path, options: ReadOptions) -> Source | None:
    """None for a file that prediff wrote."""
    name = path.name.lower()
    importer = options.importer or next(
        (v for k, v in IMPORTERS_BY_ENDING.items() if name.endswith(k)), None
    )
    with reading(path):
        if path.is_dir():
            return scan_cf(path, options.variable)
        if importer:
            return scan_with_pysteps(path, importer)
        if h5py.is_hdf5(path):
            return _scan_hdf5(path, options)
        with path.open("rb") as stream:
            start = stream.read(6)
        if start.startswith(b"CDF"):
            check_classic_is_whole(path)
            return scan_cf(path, options.variable)
        if start.startswith(b"GRIB") or name.endswith((".grib2.gz", ".grb2.gz")):
            return scan_grib(path)
        if start.startswith((b"II", b"MM")):
            return scan_geotiff(path, options.units)
        if start == b"\x93NUMPY":
            return scan_npy(path, options)
    raise InputError(f"{path}: not a {FORMATS} file")


def _scan_hdf5(path: Path, options: ReadOptions) -> Source | None:
    with h5py.File(path) as file:
        if FORECAST_ATTRIBUTE in file.attrs:
            return None
        if IMAGE in file:
            return scan_knmi(path, file)
        if "what" in file and "dataset1" in file:
            return scan_odim(path, file, options.variable)
    return scan_cf(path, options.variable)

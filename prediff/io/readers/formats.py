"""Tells a file's format by its content, and hands it to the reader for that format."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath

import h5py

from prediff.io.readers import radolan
from prediff.io.readers.arrays import scan_npy
from prediff.io.readers.containers import RadarFile, container_of
from prediff.io.readers.geotiff import scan_geotiff
from prediff.io.readers.grib import scan_grib
from prediff.io.readers.importers import scan_with_pysteps
from prediff.io.readers.knmi import IMAGE, scan_knmi
from prediff.io.readers.names import METEOSWISS
from prediff.io.readers.netcdf import scan_netcdf, scan_zarr
from prediff.io.readers.odim import scan_odim
from prediff.io.readers.source import ReadOptions, Source, refuse_forecast

FORMATS = "CF NetCDF, Zarr, KNMI or ODIM HDF5, RADOLAN, GRIB2, GeoTIFF or NumPy"
# A file that ends so is meant to be radar, even if its content says nothing.
ENDINGS = (
    *(".nc", ".nc4", ".cdf", ".h5", ".hf5", "hd5", ".hdf", ".hdf5", ".npy", ".tif", ".tiff"),
    *(".grib2", ".grb2", ".pgm", ".801.gif", "---bin", ".grib2.gz", "---bin.gz"),
)
Reader = Callable[[RadarFile, ReadOptions], list[Source]]


def reader_of(file: RadarFile, head: bytes, importer: str | None = None) -> Reader | None:
    """The reader for a file that begins with `head`, or None if its format is unknown."""
    name = PurePath(file.name).name
    if not file.unpack and file.path.is_dir():
        return scan_zarr
    if head.startswith((b"P5\n", b"P5\r", b"P5 ")):
        importer = importer or "fmi_pgm"
    if head.startswith(b"GIF8") and METEOSWISS.match(name):
        importer = importer or "mch_gif"
    if importer:
        return partial(scan_with_pysteps, importer=importer)
    if radolan.HEADER.match(head):
        return radolan.scan_radolan
    readers: dict[bytes | tuple[bytes, ...], Reader] = {
        b"\x89HDF": _scan_hdf5,
        (b"CDF\x01", b"CDF\x02", b"CDF\x05"): scan_netcdf,
        b"GRIB": scan_grib,
        (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): scan_geotiff,
        b"\x93NUMPY": scan_npy,
    }
    found = next((reader for start, reader in readers.items() if head.startswith(start)), None)
    # HDF5 may begin after a block of anything.
    return found or (_scan_hdf5 if not file.unpack and h5py.is_hdf5(file.path) else None)


def is_radar_file(path: Path) -> bool:
    """Whether a file's name or first bytes are those of a radar format or a container."""
    with suppress(OSError):
        file = RadarFile(str(path), path)
        head = file.head()
        return bool(
            path.name.lower().endswith(ENDINGS) or container_of(head) or reader_of(file, head)
        )
    return False


def _scan_hdf5(file: RadarFile, options: ReadOptions) -> list[Source]:
    with h5py.File(file.target()) as root:
        refuse_forecast(file.name, root.attrs)
        if "image1" in root and IMAGE in root:
            return scan_knmi(file, root)
        if "what" in root and "dataset1" in root:
            return scan_odim(file, root, options)
    return scan_netcdf(file, options)

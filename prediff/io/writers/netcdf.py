"""Compressed NetCDF, written quickly and a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import h5py
import netCDF4
import numpy as np
import xarray as xr
from isal import isal_zlib

from prediff.io.writers.chunks import write_chunks
from prediff.io.writers.images import ImageVariable, Piece, header_encoding

HEADER_BYTES = 2**16


def write_netcdf(
    path: Path,
    header: xr.Dataset,
    variables: Sequence[ImageVariable],
    tile_shape: tuple[int, int],
    pieces: Iterable[Piece],
    footer: Callable[[], xr.Dataset],
) -> None:
    # The NetCDF library never closes a file that it failed to write, which a long-running process
    # cannot afford on a full disk. So the room for the header is tried first.
    path.write_bytes(bytes(HEADER_BYTES + 2 * header.nbytes))
    with as_os_error():
        header.to_netcdf(path, engine="netcdf4", encoding=header_encoding(header))
        with netCDF4.Dataset(path, "a") as file:
            for variable in variables:
                file.createVariable(
                    variable.name,
                    variable.stored_dtype,
                    variable.dims,
                    compression="zlib",
                    complevel=1,
                    shuffle=_is_shuffled(variable),
                    chunksizes=(*(1 for _ in variable.outer), *tile_shape),
                    fill_value=variable.fill_value,
                ).setncatts(variable.stored_attrs(header))
    # The chunks are standard deflate, but ISA-L makes them many times faster than HDF5's zlib.
    with path.open("rb+") as stream, h5py.File(stream, "r+") as file:
        stored = {variable.name: file[variable.name].id for variable in variables}
        write_chunks(
            pieces,
            tile_shape,
            _compress,
            lambda name, corner, chunk: stored[name].write_direct_chunk(corner, chunk),
        )
    if last := footer():
        with as_os_error():
            last.to_netcdf(path, mode="a", engine="netcdf4")


def _is_shuffled(variable: ImageVariable) -> bool:
    """Shares and flags take few values, which deflate finds sooner when they stay whole."""
    return variable.attrs.get("units", "1") != "1"


def _compress(variable: ImageVariable, image: np.ndarray) -> bytes:
    """HDF5's shuffle, which groups bytes by significance, and then deflate."""
    if _is_shuffled(variable):
        planes = np.empty((image.itemsize, *image.shape), np.uint8)
        cv2.split(image.view(np.uint8).reshape(*image.shape, -1), list(planes))
        image = planes
    return isal_zlib.compress(image.data, 1)


@contextmanager
def as_os_error() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{error}; the disk may be full") from error

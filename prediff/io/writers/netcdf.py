"""Compressed NetCDF, written quickly and a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import xarray as xr
from isal import isal_zlib

from prediff.io.writers.images import ImageVariable, Piece, header_encoding


def write_netcdf(
    path: Path,
    header: xr.Dataset,
    variables: Sequence[ImageVariable],
    tile_shape: tuple[int, int],
    pieces: Iterable[Piece],
    footer: Callable[[], xr.Dataset],
) -> None:
    with _as_os_error():
        header.to_netcdf(path, engine="netcdf4", encoding=header_encoding(header))
        with netCDF4.Dataset(path, "a") as file:
            for variable in variables:
                file.createVariable(
                    variable.name,
                    variable.stored_dtype,
                    variable.dims,
                    compression="zlib",
                    complevel=1,
                    shuffle=True,
                    chunksizes=(*(1 for _ in variable.outer), *tile_shape),
                    fill_value=variable.fill_value,
                ).setncatts(variable.stored_attrs(header))
    # The chunks are standard deflate, but ISA-L makes them many times faster than HDF5's zlib.
    with path.open("rb+") as stream, h5py.File(stream, "r+") as file:
        for piece in pieces:
            chunks, corner = file[piece.variable.name].id, [span.start for span in piece.region]
            for index in np.ndindex(piece.images.shape[:-2]):
                chunk = _compress(piece.variable.pack(piece.images[index]), tile_shape)
                chunks.write_direct_chunk((*piece.index, *index, *corner), chunk)
    if last := footer():
        with _as_os_error():
            last.to_netcdf(path, mode="a", engine="netcdf4")


def _compress(image: np.ndarray, shape: tuple[int, int]) -> bytes:
    if image.shape != shape:
        image = np.pad(
            image, [(0, full - size) for full, size in zip(shape, image.shape, strict=True)]
        )
    by_significance = image.view(np.uint8).reshape(image.size, -1).T
    return isal_zlib.compress(np.ascontiguousarray(by_significance), 1)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{error}; the disk may be full") from error

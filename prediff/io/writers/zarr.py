"""Compressed Zarr, in format 2, which the most tools read."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.extras import import_extra
from prediff.io.writers.chunks import write_chunks
from prediff.io.writers.images import ImageVariable, Piece, header_encoding


def write_zarr(
    path: Path,
    header: xr.Dataset,
    variables: Sequence[ImageVariable],
    tile_shape: tuple[int, int],
    pieces: Iterable[Piece],
    footer: Callable[[], xr.Dataset],
) -> None:
    zarr = import_extra("zarr", "zarr", "Zarr output")
    header.to_zarr(path, zarr_format=2, consolidated=False, encoding=header_encoding(header))
    group = zarr.open_group(path)
    codec = import_extra("numcodecs", "zarr", "Zarr output").Blosc("lz4")
    for variable in variables:
        attrs = {
            name: np.asarray(value).tolist()
            for name, value in variable.stored_attrs(header).items()
        }
        group.create_array(
            variable.name,
            shape=variable.shape(header),
            dtype=variable.stored_dtype,
            chunks=(*(1 for _ in variable.outer), *tile_shape),
            fill_value=variable.fill_value,
            attributes=attrs | {"_ARRAY_DIMENSIONS": variable.dims},
            compressors=codec,
        )

    def write(name: str, corner: tuple[int, ...], chunk: bytes) -> None:
        """Format 2 keeps a chunk in a file that is named by its position."""
        position = *corner[:-2], corner[-2] // tile_shape[0], corner[-1] // tile_shape[1]
        (path / name / ".".join(map(str, position))).write_bytes(chunk)

    write_chunks(pieces, tile_shape, lambda _, image: codec.encode(image), write)
    if last := footer():
        last.assign_attrs(group.attrs).to_zarr(path, mode="a", consolidated=False)
    zarr.consolidate_metadata(path)

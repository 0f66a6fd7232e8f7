"""Compressed Zarr, in format 2, which the most tools read."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.extras import import_extra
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
    group, arrays = zarr.open_group(path), {}
    for variable in variables:
        attrs = {
            name: np.asarray(value).tolist()
            for name, value in variable.stored_attrs(header).items()
        }
        arrays[variable.name] = group.create_array(
            variable.name,
            shape=variable.shape(header),
            dtype=variable.stored_dtype,
            chunks=(*(1 for _ in variable.outer), *tile_shape),
            fill_value=variable.fill_value,
            attributes=attrs | {"_ARRAY_DIMENSIONS": variable.dims},
            config={"write_empty_chunks": True},
        )
    for piece in pieces:
        arrays[piece.variable.name][piece.place] = piece.variable.pack(piece.images)
    if last := footer():
        last.assign_attrs(group.attrs).to_zarr(path, mode="a", consolidated=False)
    zarr.consolidate_metadata(path)

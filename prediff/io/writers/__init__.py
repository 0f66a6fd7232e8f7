"""CF datasets that are too large to hold, written a tile at a time to NetCDF or Zarr."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.atomic import atomic_folder, atomic_write
from prediff.errors import InputError
from prediff.io.destination import check_output
from prediff.io.readers.files import is_zarr
from prediff.io.writers.images import ImageVariable, Piece
from prediff.io.writers.netcdf import write_netcdf


@dataclass(frozen=True)
class ImageStream:
    """A dataset whose images are made as they are consumed, once.

    Each piece covers one tile of `tile_shape`, less at the far edges. `footer` gives the variables
    that are known only after the last piece.
    """

    header: xr.Dataset
    variables: Sequence[ImageVariable]
    tile_shape: tuple[int, int]
    pieces: Iterable[Piece]
    footer: Callable[[], xr.Dataset] = xr.Dataset

    def __str__(self) -> str:
        return ", ".join(f"{name}: {size}" for name, size in self.header.sizes.items())

    def to_dataset(self) -> xr.Dataset:
        arrays = {v.name: np.empty(v.shape(self.header), v.dtype) for v in self.variables}
        for piece in self.pieces:
            arrays[piece.variable.name][piece.place] = piece.images
        images = {
            v.name: (v.dims, arrays[v.name], v.mapped_attrs(self.header)) for v in self.variables
        }
        return self.header.assign(images).assign(self.footer())

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write Zarr if the name ends in .zarr, and else NetCDF."""
        check_output(path, self.kind, overwrite=overwrite)
        if Path(path).suffix == ".zarr":
            from prediff.io.writers.zarr import write_zarr

            with atomic_folder(Path(path)) as temporary:
                write_zarr(
                    temporary,
                    self.header,
                    self.variables,
                    self.tile_shape,
                    self.pieces,
                    self.footer,
                )
        else:
            self.to_netcdf(path)

    @property
    def kind(self) -> str:
        if all(variable.name != "precip_intensity" for variable in self.variables):
            return "products"
        return "scenario" if "guidance" in self.header.attrs else "forecast"

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        with atomic_write(Path(path)) as temporary:
            write_netcdf(
                temporary, self.header, self.variables, self.tile_shape, self.pieces, self.footer
            )

    def to_zarr(self, path: str | PathLike[str]) -> None:
        from prediff.io.writers.zarr import write_zarr

        store = Path(path)
        if store.exists() and not is_zarr(store):
            raise InputError(f"{store}: exists and is no Zarr store, so it is not replaced")
        with atomic_folder(store) as temporary:
            write_zarr(
                temporary, self.header, self.variables, self.tile_shape, self.pieces, self.footer
            )

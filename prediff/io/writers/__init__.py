"""CF datasets that are too large to hold, written a tile at a time to NetCDF, Zarr or GeoTIFF."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.atomic import atomic_folder, atomic_write
from prediff.io.destination import GEOTIFF, check_output, kind_of_dataset
from prediff.io.writers.chunks import consume
from prediff.io.writers.geotiff import write_geotiff
from prediff.io.writers.images import ImageVariable, Piece
from prediff.io.writers.netcdf import write_netcdf
from prediff.io.writers.zarr import write_zarr


@dataclass(frozen=True)
class ImageStream:
    """A dataset whose images are made as they are saved or collected, anew each time.

    Attributes:
        header: The coordinates and global attributes.
        variables: The variables that hold images.
        tile_shape: The (y, x) size of a piece, which is less at the far edges.
        pieces: Makes the images.
        footer: Gives the variables that are known only after the last piece.
        sources: The files that the pieces are read from, which `save` never replaces.

    Example:
        `model.stream(radar, members=40).save("forecast.nc")`
    """

    header: xr.Dataset
    variables: Sequence[ImageVariable]
    tile_shape: tuple[int, int]
    pieces: Callable[[], Iterable[Piece]]
    footer: Callable[[], xr.Dataset] = xr.Dataset
    sources: Sequence[str] = ()

    def __str__(self) -> str:
        sizes = self.header.sizes
        start = np.datetime_as_string(self.header["forecast_reference_time"].values, "m")
        counts = {"member": sizes["realization"], "lead": sizes["time"]}
        words = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
        return ", ".join([f"start {start} UTC", *words, f"{sizes['y']}x{sizes['x']} pixels"])

    def to_dataset(self) -> xr.Dataset:
        """Everything in memory, laid out as in the file."""
        arrays = {v.name: np.zeros(v.shape(self.header), v.dtype) for v in self.variables}
        consume(
            self.pieces(),
            lambda piece: piece.variable.unpack(
                piece.images, arrays[piece.variable.name][piece.place]
            ),
        )
        images = {
            v.name: (v.dims, arrays[v.name], v.mapped_attrs(self.header)) for v in self.variables
        }
        return self.header.assign(images).assign(self.footer())

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write Zarr if the name ends in .zarr, GeoTIFF for .tif (products only), and else NetCDF.

        Without `overwrite`, only prediff's own output of the same kind is replaced.
        """
        ending = Path(path).suffix.lower()
        write = {".zarr": write_zarr} | dict.fromkeys(GEOTIFF, write_geotiff)
        self._write(Path(path), write.get(ending, write_netcdf), overwrite)

    def to_netcdf(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """As `save`, always as NetCDF."""
        self._write(Path(path), write_netcdf, overwrite)

    def to_zarr(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """As `save`, always as Zarr."""
        self._write(Path(path), write_zarr, overwrite)

    def _write(self, path: Path, write: Callable[..., None], overwrite: bool) -> None:
        kind = kind_of_dataset(self.header.attrs, [variable.name for variable in self.variables])
        check_output(path, kind or "products", self.sources, overwrite)
        with (atomic_folder if write is write_zarr else atomic_write)(path) as temporary:
            write(
                temporary, self.header, self.variables, self.tile_shape, self.pieces(), self.footer
            )

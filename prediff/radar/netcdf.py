"""Writes large stacks of images to compressed CF NetCDF, quickly and a few at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import xarray as xr
from isal import isal_zlib

from prediff.radar.grid import GRID_MAPPING

PACKED_FILL = -1


@dataclass(frozen=True)
class ImageVariable:
    """A variable (`outer`, time, y, x): float32, or 16-bit multiples of `scale`."""

    name: str
    outer: str
    attrs: dict[str, Any]
    scale: np.float32 | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        return self.outer, "time", "y", "x"


def write_netcdf(
    path: Path,
    header: xr.Dataset,
    variables: Sequence[ImageVariable],
    stacks: Iterable[tuple[ImageVariable, int, np.ndarray]],
    footer: Callable[[], xr.Dataset],
) -> None:
    """Write `header`, each stack (time, y, x) at its index of its variable, and then `footer`."""
    with _as_os_error():
        _write_header(path, header, variables)
    # The file is standard deflate, but ISA-L makes it many times faster than HDF5's zlib.
    with path.open("rb+") as stream, h5py.File(stream, "r+") as file:
        for variable, index, stack in stacks:
            chunks = file[variable.name].id
            for time, image in enumerate(stack):
                chunks.write_direct_chunk((index, time, 0, 0), _compress(image, variable.scale))
    if last := footer():
        with _as_os_error():
            last.to_netcdf(path, mode="a", engine="netcdf4")


def _compress(image: np.ndarray, scale: np.float32 | None) -> bytes:
    if scale is not None:
        scaled = np.minimum(image * (1 / scale), np.iinfo(np.int16).max)
        image = np.fmax(scaled, PACKED_FILL, out=scaled).astype("<i2")
    by_significance = np.ascontiguousarray(image).view(np.uint8).reshape(image.size, -1).T
    return isal_zlib.compress(np.ascontiguousarray(by_significance), 1)


def _write_header(path: Path, header: xr.Dataset, variables: Sequence[ImageVariable]) -> None:
    encoding: dict[Any, dict[str, Any]] = {name: {"_FillValue": None} for name in header.coords}
    for name, coordinate in header.coords.items():
        if coordinate.dtype.kind in "Mm":
            units = "seconds since 1970-01-01" if coordinate.dtype.kind == "M" else "minutes"
            encoding[name] |= {"units": units, "dtype": "float64"}
    encoding |= {name: {"zlib": True, "complevel": 1} for name in header.data_vars}
    header.to_netcdf(path, engine="netcdf4", encoding=encoding)

    auxiliary = [str(name) for name in header.coords if name not in header.dims]
    shared = {"coordinates": " ".join(auxiliary)}
    if GRID_MAPPING in auxiliary:
        shared["grid_mapping"] = GRID_MAPPING
    with netCDF4.Dataset(path, "a") as file:
        for variable in variables:
            packed = variable.scale is not None
            stored = file.createVariable(
                variable.name,
                "i2" if packed else "f4",
                variable.dims,
                compression="zlib",
                complevel=1,
                shuffle=True,
                chunksizes=(1, 1, header.sizes["y"], header.sizes["x"]),
                fill_value=PACKED_FILL if packed else np.nan,
            )
            scale = {"scale_factor": variable.scale} if packed else {}
            stored.setncatts(variable.attrs | shared | scale)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{error}; the disk may be full") from error

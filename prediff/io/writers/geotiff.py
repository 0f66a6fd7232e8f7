"""One variable as a cloud-optimised GeoTIFF, north up, with a band for each of its maps."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.io.destination import KIND_ATTRIBUTE
from prediff.io.writers.images import ImageVariable, Piece

MAX_BANDS = 2000


def write_geotiff(
    path: Path,
    header: xr.Dataset,
    variables: Sequence[ImageVariable],
    tile_shape: tuple[int, int],
    pieces: Iterable[Piece],
    footer: Callable[[], xr.Dataset],
) -> None:
    if len(variables) != 1:
        names = ", ".join(variable.name for variable in variables)
        raise InputError(f"{path.name}: a GeoTIFF holds one variable; give --variable ({names})")
    rasterio = import_extra("rasterio", "geotiff", "GeoTIFF output")
    from rasterio.shutil import copy

    (variable,), grid = variables, Grid.of(header)
    outer = variable.shape(header)[:-2]
    bands = np.arange(1, np.prod(outer, dtype=int) + 1).reshape(outer)
    if bands.size > MAX_BANDS:
        raise InputError(
            f"{path.name}: {bands.size} bands are over the limit of {MAX_BANDS}; give --lead"
        )
    flags = variable.dtype == "i1"
    packing = {"compress": "deflate", "bigtiff": "if_safer"}
    # GDAL makes the cloud-optimised layout only as a copy of a finished file. Both are made in
    # memory, since it passes over some failures to write to disk.
    with (
        rasterio.Env(GDAL_PAM_ENABLED=False),
        rasterio.MemoryFile() as draft,
        rasterio.MemoryFile() as final,
    ):
        with draft.open(
            driver="GTiff",
            height=grid.shape[0],
            width=grid.shape[1],
            count=bands.size,
            dtype="uint8" if flags else variable.dtype,
            nodata=None if flags else np.nan,
            crs=grid.crs and grid.crs.to_wkt(),
            transform=rasterio.Affine(*_transform(grid)),
            tiled=True,
            interleave="band",
            zlevel=1,
            **packing,
        ) as file:
            _describe(file, header, variable, bands)
            for piece in pieces:
                rows, columns = piece.region
                box = Box(rows.start, columns.start, rows.stop, columns.stop)
                box = box.mirrored(grid.shape, grid.north_up)
                images = piece.images[(..., *grid.north_up)].reshape(-1, *box.shape)
                file.write(
                    images.astype(file.dtypes[0]),
                    bands[piece.index].ravel().tolist(),
                    window=((box.top, box.bottom), (box.left, box.right)),
                )
        resampling = "nearest" if flags else "average"
        copy(
            draft.name, final.name, "COG", resampling=resampling, blocksize=256, level=1, **packing
        )
        with rasterio.open(final.name) as file:
            if grid.crs and not file.crs:
                raise InputError(f"{path.name}: GeoTIFF cannot hold this projection; write NetCDF")
        path.write_bytes(final.getbuffer())


def _describe(file: Any, header: xr.Dataset, variable: ImageVariable, bands: np.ndarray) -> None:
    file.update_tags(
        **{KIND_ATTRIBUTE: "products"},
        title=header.attrs.get("title", ""),
        long_name=variable.attrs.get("long_name", ""),
        forecast_reference_time=_label(header["forecast_reference_time"]),
    )
    for index, band in np.ndenumerate(bands):
        labels = {n: _label(header[n][at]) for n, at in zip(variable.outer, index, strict=True)}
        words = [variable.name, *(f"{name}={label}" for name, label in labels.items())]
        file.set_band_description(int(band), " ".join(words))
        file.set_band_unit(int(band), variable.attrs.get("units", ""))
        file.update_tags(int(band), **labels)


def _transform(grid: Grid) -> tuple[float, ...]:
    """From column and row to x and y, counted from the outer corner of the north-west pixel."""
    x, y = (np.asarray(axis.values, float) for axis in (grid.x, grid.y))
    width, height = (np.ptp(axis) / max(len(axis) - 1, 1) for axis in (x, y))
    left = x.min() - width / 2 - (360 if grid.in_degrees and x.min() > 180 else 0)
    return width, 0, left, 0, -height, y.max() + height / 2


def _label(coordinate: xr.DataArray) -> str:
    if coordinate.dtype.kind == "M":
        return str(np.datetime_as_string(coordinate.values, "s", "UTC"))
    return f"{coordinate.item():g}"

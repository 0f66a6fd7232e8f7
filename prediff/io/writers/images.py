"""The variables and pieces of a streamed dataset, and how they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from prediff.geometry.grid import GRID_MAPPING, Region

PACKED_FILL, PACKED_MOST = -1, 2**15 - 1


@dataclass(frozen=True)
class ImageVariable:
    """A variable (*outer, y, x). With `scale` it is stored as 16-bit multiples of that."""

    name: str
    outer: tuple[str, ...]
    attrs: dict[str, Any]
    scale: np.float32 | None = None
    dtype: str = "f4"

    @property
    def dims(self) -> tuple[str, ...]:
        return *self.outer, "y", "x"

    @property
    def stored_dtype(self) -> str:
        return self.dtype if self.scale is None else "i2"

    @property
    def fill_value(self) -> float | None:
        return {"i2": PACKED_FILL, "f4": np.nan}.get(self.stored_dtype)

    def shape(self, header: xr.Dataset) -> tuple[int, ...]:
        return tuple(header.sizes[name] for name in self.dims)

    def mapped_attrs(self, header: xr.Dataset) -> dict[str, Any]:
        return self.attrs | ({"grid_mapping": GRID_MAPPING} if GRID_MAPPING in header else {})

    def stored_attrs(self, header: xr.Dataset) -> dict[str, Any]:
        auxiliary = [
            str(name)
            for name, coordinate in header.coords.items()
            if name not in header.dims and set(coordinate.dims) <= set(self.dims)
        ]
        scale = {} if self.scale is None else {"scale_factor": self.scale}
        return self.mapped_attrs(header) | {"coordinates": " ".join(auxiliary)} | scale

    def pack(self, image: np.ndarray) -> np.ndarray:
        """An image as it is stored. One that has the stored type is taken to be packed."""
        if self.scale is not None and image.dtype != self.stored_dtype:
            image = np.clip(np.rint(image * (1 / self.scale)), 0, PACKED_MOST)
            np.fmax(image, PACKED_FILL, out=image)
        return np.ascontiguousarray(image, self.stored_dtype)

    def unpack(self, image: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        """Put an image's values into an array of zeros, whose memory a dry image leaves unused."""
        if not any(image.strides) and image.flat[0] == 0:
            return zeros
        if self.scale is None or image.dtype != self.stored_dtype:
            zeros[...] = image
        else:
            np.multiply(image, self.scale, out=zeros)
            if image.min() == PACKED_FILL:
                np.copyto(zeros, np.nan, where=image == PACKED_FILL)
        return zeros


@dataclass(frozen=True)
class Piece:
    """One tile of a variable, at `index` along its first outer axes and whole along the others.

    Its images are used after the next piece is asked for, so they must not be changed.
    """

    variable: ImageVariable
    index: tuple[int, ...]
    region: Region
    images: np.ndarray

    @property
    def place(self) -> tuple[Any, ...]:
        return *self.index, ..., *self.region


def reusable(where: np.ndarray, value: np.generic, otherwise: np.generic) -> np.ndarray:
    """`np.where` for an image that many pieces share. It is read-only, and so compressed once."""
    if where.all() or not where.any():
        return np.broadcast_to(value if where.flat[0] else otherwise, where.shape)
    image = np.where(where, value, otherwise)
    image.flags.writeable = False
    return image


def header_encoding(header: xr.Dataset) -> dict[Any, dict[str, Any]]:
    """Times count from the start time, from which pysteps' reader takes the leads."""
    start = np.datetime_as_string(header["forecast_reference_time"].values, "s")
    units = {"M": f"seconds since {start}", "m": "minutes"}
    return {
        name: {"_FillValue": None}
        | (
            {"units": units[kind], "dtype": "float64"}
            if (kind := value.dtype.kind) in units
            else {}
        )
        for name, value in header.variables.items()
    }

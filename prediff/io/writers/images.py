"""The variables and pieces of a streamed dataset, and how they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from prediff.geometry.grid import GRID_MAPPING, Region

PACKED_FILL = -1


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
        if self.scale is not None:
            image = np.minimum(np.rint(image * (1 / self.scale)), np.iinfo(np.int16).max)
            np.fmax(image, PACKED_FILL, out=image)
        return np.ascontiguousarray(image, self.stored_dtype)


@dataclass(frozen=True)
class Piece:
    """One tile of a variable, at `index` along its first outer axes and whole along the others."""

    variable: ImageVariable
    index: tuple[int, ...]
    region: Region
    images: np.ndarray

    @property
    def place(self) -> tuple[Any, ...]:
        return *self.index, ..., *self.region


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

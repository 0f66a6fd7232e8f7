"""Rain packed small enough for a page: coded as one byte a cell, thinned to fit, and deflated.

`data.js` undoes it. The page works out every map and plume from the members, and its classes and
probabilities are exact, since each level that they depend on is an edge between two codes.
"""

import base64
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from prediff.plots.colours import Scale
from prediff.plots.extent import north_up, shrunk, thinned

Shape = tuple[int, int]
MISSING = 255
HIGHEST = 1000.0  # in mm/h or mm
MAX_CELLS = 2**26  # of all members and leads, which the browser holds unpacked
READ_VALUES = 2**24


class Code:
    """Numbers the intervals between a scale's levels, each cut into `parts` by equal ratios.

    Code 0 is under the first edge, code n is from edge n - 1 on, and `MISSING` is NaN.
    """

    def __init__(self, scale: Scale, parts: int, more_edges: Iterable[float] = ()) -> None:
        levels = [*scale.levels, 200, 500, HIGHEST]
        between = np.geomspace(levels[:-1], levels[1:], parts, endpoint=False).ravel()
        self.edges = np.unique([*(float(f"{edge:.2g}") for edge in between), *more_edges])
        self.scale = scale

    def __call__(self, values: np.ndarray) -> np.ndarray:
        edges, codes = self.edges.astype(np.float32), np.isnan(values) * np.uint8(MISSING)
        wet = values >= edges[0]
        codes[wet] = np.searchsorted(edges, values[wet], "right")
        return codes

    def to_json(self) -> dict[str, Any]:
        """The edges, and the value that stands for each code."""
        tops = np.append(self.edges[1:], self.edges[-1])
        middles = (self.edges * tops) ** 0.5
        return {"edges": self.edges.tolist(), "values": [0, *middles.round(4).tolist()]}


def pack_radar(frames: xr.DataArray, code: Code, budget: float) -> dict[str, Any]:
    """The frames (time, y, x) in at most `budget` characters."""
    codes = code(_read(frames, _largest_shape(frames)))
    shape, (packed,) = _fitted(lambda s: [deflated(thinned(codes, s))], codes.shape[1:], budget)
    return {"shape": shape, "rates": packed}


def pack_members(
    forecast: xr.Dataset, rate: Code, total: Code, step_hours: float, budget: float
) -> dict[str, Any]:
    """The inflow flags, and each member's rates and then its total, in at most `budget`."""
    members = forecast["precip_intensity"]

    def pack(rates: np.ndarray) -> str:
        totals = rates.sum(0, keepdims=True) / np.float32(1 / step_hours)
        return deflated(np.concatenate([rate(rates), total(totals)]))

    def pack_all(shape: Shape) -> list[str]:
        inflow = _read(forecast["unobserved_inflow"], shape) > 0
        return [deflated(inflow.astype(np.uint8)), *(pack(_read(m, shape)) for m in members)]

    # The first member shows what will fit, so that the others are mostly read once.
    first = _read(members[0], _largest_shape(members))
    share = 0.9 * budget / len(members)
    shape, _ = _fitted(lambda shape: [pack(thinned(first, shape))], first.shape[1:], share)
    shape, (inflow, *packed) = _fitted(pack_all, shape, budget)
    return {"shape": shape, "inflow": inflow, "members": packed}


def deflated(codes: np.ndarray) -> str:
    """Images (image, y, x) of bytes as base64 of zlib of each row's difference from the last."""
    rows = np.diff(codes.reshape(-1, codes.shape[-1]), axis=0, prepend=np.uint8(0))
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # Both smaller and faster here than the default.
    return base64.b64encode(packer.compress(rows.tobytes()) + packer.flush()).decode()


def _largest_shape(maps: xr.DataArray) -> Shape:
    return shrunk((maps.sizes["y"], maps.sizes["x"]), (MAX_CELLS / maps.size) ** 0.5)


def _read(frames: xr.DataArray, shape: Shape) -> np.ndarray:
    count = max(READ_VALUES // (frames.sizes["y"] * frames.sizes["x"]), 1)
    parts = [north_up(frames[i : i + count], shape) for i in range(0, len(frames), count)]
    return np.concatenate(parts, dtype=np.float32)


def _fitted(
    pack: Callable[[Shape], list[str]], shape: Any, budget: float
) -> tuple[Shape, list[str]]:
    """Shrink the shape until what `pack` makes of it fits."""
    while (size := sum(map(len, packed := pack(shape)))) > budget and max(shape) > 1:
        shape = shrunk(shape, 0.98 * (budget / size) ** 0.5)
    return shape, packed

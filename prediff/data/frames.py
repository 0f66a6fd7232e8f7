"""Despeckled frames of an archive, with a bounded cache so that each is decoded only once."""

import mmap
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from prediff.geometry.grid import Region
from prediff.geometry.lagrangian import CLUTTER_RATE, despeckle
from prediff.io.readers.source import EVERYWHERE
from prediff.io.series import Series

WET_RATE = 0.1
DESPECKLE_REACH = 2
PIXELS_AT_ONCE = 2**24


class FrameCache:
    """Keeps frames as float16, in memory that forked DataLoader workers share.

    Windows are drawn at random, so no frame is worth more than another. The first `gigabytes` of
    the archive are kept as they are read, and nothing is ever evicted.
    """

    def __init__(self, archive: Iterable[Series], gigabytes: float) -> None:
        self._first: dict[Series, tuple[int, int]] = {}
        frames = pixels = 0
        for series in dict.fromkeys(archive):
            self._first[series] = frames, pixels
            frames += len(series.times)
            pixels += len(series.times) * int(np.prod(series.grid.shape))
        self._values = _shared(min(pixels, int(gigabytes * 1e9 / 2)), np.float16)
        self._kept = _shared(frames, np.bool_)
        self._wet_plus_one = _shared(frames, np.int64)  # 0 until the frame has been read

    def wet_pixels(self, series: Series, position: int) -> int:
        """How many pixels of a frame have rain."""
        number = self._first[series][0] + position
        if not self._wet_plus_one[number]:
            wet = self.read(series, [position])[0] >= WET_RATE
            self._wet_plus_one[number] = np.count_nonzero(wet) + 1
        return int(self._wet_plus_one[number]) - 1

    def read(
        self, series: Series, positions: Sequence[int], region: Region = EVERYWHERE
    ) -> list[np.ndarray]:
        """Frames (y, x) in mm/h as float32. The values do not depend on the cache's size."""
        (first, offset), shape = self._first[series], series.grid.shape
        size = shape[0] * shape[1]
        fitting = max(len(self._values) - offset, 0) // size
        kept = self._values[offset : offset + fitting * size].reshape(fitting, *shape)
        new = [p for p in positions if p < fitting and not self._kept[first + p]]
        at_once = max(PIXELS_AT_ONCE // size, 1)
        for part in (new[start : start + at_once] for start in range(0, len(new), at_once)):
            for position, frame in zip(part, self._decode(series, part, EVERYWHERE), strict=True):
                kept[position] = frame
                self._kept[first + position] = True
        frames = {position: kept[position][region] for position in positions if position < fitting}
        if others := [position for position in positions if position >= fitting]:
            frames |= zip(others, self._decode(series, others, region), strict=True)
        # torch converts float16 several times faster than numpy does.
        return [torch.from_numpy(frames[position]).float().numpy() for position in positions]

    def _decode(self, series: Series, positions: list[int], region: Region) -> list[np.ndarray]:
        bounds = [part.indices(n)[:2] for part, n in zip(region, series.grid.shape, strict=True)]
        rows, columns = (slice(max(a - DESPECKLE_REACH, 0), b + DESPECKLE_REACH) for a, b in bounds)
        inner = tuple(
            slice(min(a, DESPECKLE_REACH), min(a, DESPECKLE_REACH) + b - a) for a, b in bounds
        )
        frames = series.read(positions, (rows, columns))[0]
        clean = (frame if frame.max() <= CLUTTER_RATE else despeckle(frame) for frame in frames)
        return [torch.from_numpy(frame[inner]).half().numpy() for frame in clean]


def _shared(count: int, dtype: type) -> np.ndarray:
    """Zeros that take no memory until they are written."""
    return np.frombuffer(mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1)), dtype, count)

"""One lead of an ensemble beside the truth, with the pieces that several scores share."""

from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

Statistics = dict[str, np.ndarray]
CACHED_PIXELS = 2048  # So many pixels of all members stay in the processor's cache.


@runtime_checkable
class Score(Protocol):
    """Scores that are functions of sums, so that batches and processes simply add.

    Example:
        class WetShare:
            def statistics(self, comparison):
                return {"wet": (comparison.mean > 0).sum(), "count": comparison.count}

            def finish(self, sums):
                return {"wet_share": sums["wet"] / sums["count"]}
    """

    def statistics(self, comparison: Comparison) -> Statistics:
        """int64 counts and float64 sums, of shapes that do not depend on the grid."""

    def finish(self, sums: Statistics) -> Statistics:
        """Scores, NaN where undefined. Leading axes of the sums, such as lead, are kept."""


class Comparison:
    """One lead's members (member, y, x) and truth (y, x), which a `Score` is given.

    Attributes:
        size: The number of members.
        valid: (y, x), where the truth and all members are finite. Only these pixels count.
        count: The number of valid pixels.
        member_maps, truth_map: The fields, with 0 at the other pixels.
    """

    def __init__(
        self, members: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None
    ) -> None:
        self.size = len(members)
        self.valid = (
            np.isfinite(truth) & np.isfinite(members).all(axis=0) if valid is None else valid
        )
        self.count = int(np.count_nonzero(self.valid))
        self._whole = self.count == self.valid.size
        self.member_maps, self.truth_map = (
            field if self._whole else np.where(self.valid, field, 0) for field in (members, truth)
        )
        self._pooled: dict[tuple[int, str], Comparison] = {}
        self._reaching: dict[float, np.ndarray] = {}

    def pixels(self, maps: np.ndarray) -> np.ndarray:
        """(..., y, x) to (..., pixel), the valid ones."""
        flat = maps.reshape(*maps.shape[:-2], self.valid.size)
        return flat if self._whole else flat.compress(self.valid.ravel(), axis=-1)

    @cached_property
    def truth(self) -> np.ndarray:
        """The truth at the valid pixels, (pixel,)."""
        return self.pixels(self.truth_map)

    @cached_property
    def members(self) -> np.ndarray:
        """The members at the valid pixels, (member, pixel)."""
        return self.pixels(self.member_maps)

    @cached_property
    def mean_map(self) -> np.ndarray:
        """The ensemble mean, (y, x)."""
        # Summed in float64, members that all sit on a threshold have their mean exactly on it.
        return self.member_maps.mean(axis=0, dtype=np.float64).astype(self.member_maps.dtype)

    @cached_property
    def mean(self) -> np.ndarray:
        """The ensemble mean at the valid pixels, (pixel,)."""
        return self.pixels(self.mean_map)

    @cached_property
    def variance(self) -> np.ndarray:
        """The unbiased variance at each pixel; 0 for one member."""
        deviations = self.members - self.mean
        return np.einsum("mp,mp->p", deviations, deviations) / max(self.size - 1, 1)

    @cached_property
    def ranked_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the smallest member, the second smallest and so on lie above and below the truth.

        Both are (member,), summed over pixels.
        """
        above, below = np.zeros((2, self.size))
        for first in range(0, self.count, CACHED_PIXELS):
            part = slice(first, first + CACHED_PIXELS)
            errors = (self.members[:, part] - self.truth[part]).T.copy()
            errors.sort()
            over = np.maximum(errors, 0)
            above += np.einsum("pm->m", over, dtype=np.float64)
            below += np.einsum("pm->m", over - errors, dtype=np.float64)
        return above, below

    def reaching(self, threshold: float) -> np.ndarray:
        """How many members are at or above a threshold, (y, x)."""
        if threshold not in self._reaching:
            reached = (self.member_maps >= threshold).view(np.uint8)
            self._reaching[threshold] = reached.sum(axis=0, dtype=np.min_scalar_type(self.size))
        return self._reaching[threshold]

    def pooled(self, size: int, how: Literal["max", "avg"]) -> Comparison:
        """Over the valid pixels of each whole block of `size` x `size`."""
        if size > 1 and (size, how) not in self._pooled:
            counts = pool(self.valid.astype(np.float32), size, np.add)
            fields = [self.member_maps, self.truth_map]
            if how == "max":
                members, truth = (pool(field, size, np.maximum) for field in fields)
            else:
                members, truth = (
                    pool(field, size, np.add) / np.maximum(counts, 1) for field in fields
                )
            self._pooled[size, how] = Comparison(members, truth, counts > 0)
        return self._pooled.get((size, how), self)


def pool(maps: np.ndarray, size: int, combine: np.ufunc) -> np.ndarray:
    """Combine the pixels of each whole block; rows and columns left over are dropped."""
    *outer, height, width = maps.shape
    rows, columns = height // size, width // size
    bands = combine.reduce(maps[..., : rows * size, :].reshape(*outer, rows, size, width), axis=-2)
    blocks = bands[..., : columns * size : size].copy()
    for offset in range(1, size):
        combine(blocks, bands[..., offset : columns * size : size], out=blocks)
    return blocks


def total(values: np.ndarray) -> Any:
    return values.sum(dtype=np.float64)

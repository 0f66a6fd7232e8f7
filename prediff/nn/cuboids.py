"""How a (time, row, column) volume is cut into cuboids, and the named ways of doing so."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

Strategy = Literal["local", "dilated"]
Pattern = Literal[
    "axial", "divided", "time_window", "frame_windows", "shifted_windows", "local_dilated"
]


@dataclass(frozen=True)
class Cuboid:
    """One way to group tokens, given for the axes (time, row, column).

    A `size` of None spans the axis. "local" groups neighbours; "dilated" groups tokens spread
    evenly over the axis. `shift` moves the boundaries between cuboids towards the start of the
    axis; nothing wraps around.

    Example:
        >>> along_time = Cuboid((None, 1, 1))
        >>> shifted_window = Cuboid((1, 4, 4), shift=(0, 2, 2))
    """

    size: tuple[int | None, int | None, int | None]
    strategy: tuple[Strategy, Strategy, Strategy] = ("local", "local", "local")
    shift: tuple[int, int, int] = (0, 0, 0)


def pattern_cuboids(pattern: Pattern, window: int = 4) -> tuple[Cuboid, ...]:
    """The cuboids of a named pattern, one for each attention layer, to be used in turn.

    Args:
        pattern: Its name.
        window: Tokens a side of its windows, if it has any.

    Example:
        >>> [cuboid.size for cuboid in pattern_cuboids("time_window", 8)]
        [(None, 1, 1), (1, 8, 8)]
    """
    time, space, half = Cuboid((None, 1, 1)), (1, window, window), window // 2
    match pattern:
        case "axial":
            return time, Cuboid((1, None, 1)), Cuboid((1, 1, None))
        case "divided":
            return time, Cuboid((1, None, None))
        case "time_window":
            return time, Cuboid(space)
        case "frame_windows":
            return Cuboid(space), Cuboid(space, shift=(0, half, half))
        case "shifted_windows":
            return Cuboid((2, window, window)), Cuboid((2, window, window), shift=(1, half, half))
        case "local_dilated":
            return time, Cuboid(space), Cuboid(space, ("local", "dilated", "dilated"))
    raise ValueError(f"unknown pattern {pattern!r}; choose from {', '.join(get_args(Pattern))}")


class Partition:
    """A `Cuboid` fitted to one volume: cuts tensors into cuboids and puts them back."""

    def __init__(self, cuboid: Cuboid, volume: tuple[int, ...]) -> None:
        self.volume = volume
        self.size, self.before, self.after, self.counts = [], [], [], []
        for length, wanted, shift in zip(volume, cuboid.size, cuboid.shift, strict=True):
            size = min(wanted or length, length)
            before = shift % size if size < length else 0
            self.size.append(size)
            self.before.append(before)
            self.after.append(-(before + length) % size)
            self.counts.append(-(-(before + length) // size))
        self.padded = any(self.before + self.after)
        axes = (
            f"(n{axis} {axis})" if strategy == "local" else f"({axis} n{axis})"
            for axis, strategy in zip("thw", cuboid.strategy, strict=True)
        )
        self._whole = f"b {' '.join(axes)} c"
        self._lengths = dict(
            zip(("t", "h", "w", "nt", "nh", "nw"), self.size + self.counts, strict=True)
        )

    def split(self, tokens: Tensor) -> Tensor:
        """(batch, time, row, column, channel) to (batch * cuboid, token, channel), zero-padded."""
        if self.padded:
            sides = zip(self.before[::-1], self.after[::-1], strict=True)
            tokens = F.pad(tokens, (0, 0, *(width for side in sides for width in side)))
        return rearrange(tokens, f"{self._whole} -> (b nt nh nw) (t h w) c", **self._lengths)

    def merge(self, cuboids: Tensor) -> Tensor:
        tokens = rearrange(cuboids, f"(b nt nh nw) (t h w) c -> {self._whole}", **self._lengths)
        inside = (slice(at, at + n) for at, n in zip(self.before, self.volume, strict=True))
        return tokens[(slice(None), *inside)]

"""Rectangles of pixels, and the tiles of a grid."""

from dataclasses import dataclass
from itertools import product

from prediff.geometry.grid import Region


@dataclass(frozen=True)
class Box:
    """Rows `top` to `bottom` and columns `left` to `right`, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Box:
        return cls(0, 0, shape[0], shape[1])

    @property
    def origin(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def region(self) -> Region:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: Box) -> Box:
        return Box(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def __or__(self, other: Box) -> Box:
        return Box(
            min(self.top, other.top),
            min(self.left, other.left),
            max(self.bottom, other.bottom),
            max(self.right, other.right),
        )

    def grown(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def within(self, outer: Box) -> Box:
        """The same pixels, counted from the corner of `outer`."""
        top, left = outer.origin
        return Box(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def snapped(self, multiple: int, anchor: tuple[int, int] = (0, 0)) -> Box:
        """Grown until each edge is a multiple away from the anchor."""
        y, x = anchor
        return Box(
            self.top - (self.top - y) % multiple,
            self.left - (self.left - x) % multiple,
            self.bottom + (y - self.bottom) % multiple,
            self.right + (x - self.right) % multiple,
        )

    def coarsened(self, factor: int) -> Box:
        """The cells of `factor` pixels a side that it touches."""
        return Box(
            self.top // factor,
            self.left // factor,
            -(-self.bottom // factor),
            -(-self.right // factor),
        )

    def mirrored(self, shape: tuple[int, ...], flips: Region) -> Box:
        """Where it lies once a grid of `shape` is indexed with `flips`."""
        (top, bottom), (left, right) = (
            (size - stop, size - start) if flip.step == -1 else (start, stop)
            for size, flip, start, stop in zip(
                shape, flips, self.origin, (self.bottom, self.right), strict=True
            )
        )
        return Box(top, left, bottom, right)


def split_evenly(shape: tuple[int, int], longest: int) -> list[Box]:
    """Tiles of equal shape, at most `longest` a side; those at the far edges may be smaller."""
    height, width = (-(-size // -(-size // longest)) for size in shape)
    corners = product(range(0, shape[0], height), range(0, shape[1], width))
    return [Box(top, left, top + height, left + width) & Box.of(shape) for top, left in corners]

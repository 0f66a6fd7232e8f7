"""Finds where an outage left zeros: widespread rain does not vanish in one step.

Amounts of rain are areas in km², in which rain under 1 mm/h counts in proportion, since drizzle
does come and go at a radar's detection limit.
"""

from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from prediff.geometry.grid import Grid
from prediff.io.times import MINUTE

if TYPE_CHECKING:
    from prediff.io.series import Series

FASTEST_KM_A_MINUTE = 1.5
RADAR_SPAN_KM = 200
COARSE_KM = 2
# Rain that vanishes within one radar's span is an outage if there is this much of it,
LARGE_KM2 = 3000
# or if the whole grid loses this share of its rain and at least this area. Less may be showers.
LOST_SHARE, LEAST_KM2 = 0.35, 500
BLANK_KM2 = 100  # A frame with less echo than this may hold nothing but clutter.
LONGEST_GAP_MINUTES = 45  # In a longer gap any rain may die.
LONGEST_OUTAGE_MINUTES = 360  # After this, rain that vanished says nothing about the sky.


class OutageFinder:
    """Takes frames (y, x) in mm/h one by one, and remembers the rain that vanished from them.

    A part of the grid stays out for as long as it stays zero, up to six hours.
    """

    def __init__(self, grid: Grid) -> None:
        self._stride = max(round(COARSE_KM / grid.pixel_km), 1)
        self._km = self._stride * grid.pixel_km
        self._before: np.ndarray | None = None
        self._unseen = self._out = 0.0  # minutes since the last data, and since an outage began

    def mask(self, frame: np.ndarray, minutes: float) -> np.ndarray:
        """Which pixels of a frame, `minutes` after the one before, are out."""
        stride, outage = self._stride, np.zeros(frame.shape, bool)
        after = frame[::stride, ::stride].copy()
        self._unseen += minutes
        if np.isnan(after).all():
            return outage
        expired = self._unseen > LONGEST_GAP_MINUTES or self._out >= LONGEST_OUTAGE_MINUTES
        if self._before is not None and not expired:
            lost = _lost_area(self._before, after, self._km, self._unseen)
            if lost.any():
                fine = lost.repeat(stride, 0).repeat(stride, 1)[: frame.shape[0], : frame.shape[1]]
                outage = fine if lost.all() else fine & (frame == 0)
                after[lost] = self._before[lost]
        self._out = self._out + self._unseen if outage.any() else 0
        self._before, self._unseen = after, 0
        return outage


def find_outages(frames: np.ndarray, grid: Grid, step_minutes: float) -> np.ndarray:
    """Which pixels of consecutive frames (time, y, x) in mm/h are zero only through an outage."""
    finder = OutageFinder(grid)
    return np.stack([finder.mask(frame, step_minutes) for frame in frames])


def is_blank(frame: np.ndarray, grid: Grid) -> bool:
    """Whether a frame in mm/h has next to no echo."""
    return bool(np.count_nonzero(frame > 0) * grid.pixel_km**2 < BLANK_KM2)


def lasting_outage(series: Series) -> np.datetime64 | None:
    """Since when the newest frames have been blank through an outage; None if they are not.

    Rain that only one frame shows may as well be a false echo, so its end is no outage.
    """
    grid, times = series.grid, series.times
    oldest = np.searchsorted(times, times[-1] - LONGEST_OUTAGE_MINUTES * MINUTE)
    read = ((times[at], series.read([at])[0][0]) for at in reversed(range(oldest, len(times))))
    backwards = ((time, frame) for time, frame in read if not np.isnan(frame).all())
    for (time, frame), (earlier, rain) in pairwise(backwards):
        if not is_blank(frame, grid):
            break
        if not is_blank(rain, grid):
            vanished = find_outages(np.stack([rain, frame]), grid, (time - earlier) / MINUTE)[1]
            seen_twice = (not is_blank(older, grid) for _, older in islice(backwards, 3))
            return time if vanished.all() and any(seen_twice) else None
    return None


def _lost_area(before: np.ndarray, after: np.ndarray, km: float, minutes: float) -> np.ndarray:
    """Where rain vanished, and as far around as it may have moved; everywhere if all rain did."""
    import cv2

    def total(image: np.ndarray, radius: int) -> np.ndarray:
        size, values = (2 * radius + 1, 2 * radius + 1), image.astype(np.float32)
        return cv2.boxFilter(values, -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT)

    seen, dry = (before >= 0) & (after >= 0), after == 0
    rain = np.where(seen, np.minimum(before, 1), 0) * km**2
    if rain[dry].sum() < LEAST_KM2:
        return np.zeros(after.shape, bool)
    # Rain that has an echo or the edge of coverage within reach may just have moved there.
    reach = max(round(FASTEST_KM_A_MINUTE * minutes / km), 1)
    vanished = np.where(total(dry, reach) > 0.97 * (2 * reach + 1) ** 2, rain * dry, 0)
    span = round(RADAR_SPAN_KM / 2 / km)
    nearby = total(vanished, span)
    net_loss = rain[dry].sum() - np.minimum(after[seen & (before == 0)], 1).sum() * km**2
    enough = LARGE_KM2
    if net_loss >= max(LOST_SHARE * rain.sum(), LEAST_KM2):
        enough = np.clip(net_loss / 20, 80, enough)  # Most may lie within reach of an edge.
    centres = nearby >= enough
    if not centres.any():
        return centres
    if np.count_nonzero(after > 0) < 0.02 * np.count_nonzero(before > 0):
        return np.ones(after.shape, bool)
    return (total((vanished > 0) & (total(centres, span) > 0.5), 2 * reach) > 0.5) & dry

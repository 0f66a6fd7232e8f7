"""Finds where an outage left zeros: widespread rain does not vanish in one step.

Amounts of rain are areas in km², in which rain under 1 mm/h counts in proportion, since drizzle
does come and go at a radar's detection limit.
"""

import numpy as np

from prediff.geometry.grid import Grid

FASTEST_KM_A_MINUTE = 1.5
RADAR_SPAN_KM = 200
COARSE_KM = 2
# Rain that vanishes within one radar's span is an outage if there is this much of it,
LARGE_KM2 = 3000
# or if the whole grid loses this share of its rain and at least this area. Less may be showers.
LOST_SHARE, LEAST_KM2 = 0.35, 500


def find_outages(frames: np.ndarray, grid: Grid, step_minutes: float) -> np.ndarray:
    """Which pixels of consecutive frames (time, y, x) in mm/h are zero only through an outage.

    A part of the grid stays out for as long as it stays zero.
    """
    stride = max(round(COARSE_KM / grid.pixel_km), 1)
    outages = np.zeros(frames.shape, bool)
    before, minutes = frames[0, ::stride, ::stride], 0.0
    for frame, outage in zip(frames[1:], outages[1:], strict=True):
        after, minutes = frame[::stride, ::stride], minutes + step_minutes
        lost = _lost_area(before, after, stride * grid.pixel_km, minutes)
        if lost.all():
            outage[:] = True
        elif lost.any():
            fine = lost.repeat(stride, 0).repeat(stride, 1)[: frame.shape[0], : frame.shape[1]]
            outage[:] = fine & (frame == 0)
        if lost.all() or not np.isnan(after).all():
            before, minutes = np.where(lost, before, after), 0.0
    return outages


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

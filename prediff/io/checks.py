"""Faults in how a file is understood that only its values show."""

from itertools import pairwise

import numpy as np

from prediff.errors import InputError

MOVING_SHARE = 0.01
RISING_SHARE = 0.63  # of steps inwards: half at random holes, and from 0.69 at real rain's outline
FEW_PIXELS = 40  # Fewer show nothing for certain.


def check_coverage(rates: np.ndarray, impossible: int, name: str) -> None:
    """Refuse frames (time, y, x) in mm/h whose missing pixels are really the dry ones.

    Then no pixel is dry, the rain fades towards the edge of "coverage", and that edge moves.
    """
    if (rates[-1] == 0).any() or (rates == 0).any():
        return
    seen = ~np.isnan(rates)
    frames = np.flatnonzero(seen.any(axis=(1, 2)))
    if not len(frames):
        return
    first, last = seen[frames[0]], seen[frames[-1]]
    moved = min(np.count_nonzero(first & ~last), np.count_nonzero(last & ~first))
    if moved <= MOVING_SHARE * np.count_nonzero(last) and (len(frames) > 1 or not impossible):
        return
    if _fades_at_its_edge(rates[frames[-1]]):
        raise InputError(
            f"{name}: no pixel is dry, and the missing ones follow the rain's outline; give the "
            "stored number that means dry with --no-echo, or --no-echo nan if dry pixels are masked"
            " (in an array, fill them with 0)"
        )


def _fades_at_its_edge(rain: np.ndarray) -> bool:
    seen = ~np.isnan(rain)
    padded = np.pad(seen, 1, constant_values=True)
    inner = seen & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
    edge = seen & ~inner
    if min(inner.sum(), edge.sum()) < FEW_PIXELS:
        return False
    # Scattered holes can lie in light rain by chance, so neighbours are compared too.
    inwards = [np.diff(rain, axis=axis) * np.diff(inner.view("i1"), axis=axis) for axis in (0, 1)]
    rises, falls = np.sum([((step > 0).sum(), (step < 0).sum()) for step in inwards], axis=0)
    lighter = np.median(rain[edge]) < 0.8 * np.median(rain[inner])
    return lighter and rises > RISING_SHARE * (rises + falls)


def check_not_running(amounts: np.ndarray, name: str) -> None:
    """Refuse amounts (time, y, x) of no stated period that only ever grow."""
    if len(amounts) < 3 or np.count_nonzero(amounts[0] > 0) < FEW_PIXELS:
        return
    for before, after in pairwise(amounts):
        if (after < before).any() or not (after > before).any():
            return
    raise InputError(
        f"{name}: the amounts never fall, so they are running totals; give the rain of each step"
    )

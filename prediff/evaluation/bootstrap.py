"""95% intervals from resampling whole events."""

import numpy as np

RESAMPLES = 1000
FEWEST_EVENTS = 8  # With fewer, the interval is far too narrow to deserve "95%".


def event_weights(events: int) -> np.ndarray:
    """How often each event is drawn, (resample, event); no rows if there are too few events.

    Every model gets the same draws, so differences are paired.
    """
    resamples = RESAMPLES if events >= FEWEST_EVENTS else 0
    return np.random.default_rng(0).multinomial(events, np.full(events, 1 / events), resamples)


def interval(resampled: np.ndarray) -> list[float] | None:
    """The central 95% of a score's resampled values, or None if none is defined."""
    defined = resampled[np.isfinite(resampled)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None

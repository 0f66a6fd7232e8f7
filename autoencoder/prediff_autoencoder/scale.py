"""The scale on which networks see rain: linear for drizzle, logarithmic above."""

import math

from torch import Tensor

KNEE_RATE = 0.5  # mm/h
MAX_RATE = 200.0  # mm/h; stronger echo is hail or clutter
MAX_LOG_RAIN = math.log1p(MAX_RATE / KNEE_RATE)


def to_log_rain(rate: Tensor) -> Tensor:
    """log(1 + R / 0.5) of rates in mm/h. NaN becomes 0, so callers carry coverage apart."""
    return (rate.nan_to_num(0.0).clamp(0, MAX_RATE) / KNEE_RATE).log1p()


def from_log_rain(log_rain: Tensor) -> Tensor:
    """Rates in mm/h, from 0 to `MAX_RATE`."""
    return (log_rain.clamp(0, MAX_LOG_RAIN).exp_() - 1).mul_(KNEE_RATE)

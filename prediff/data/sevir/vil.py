"""A monotone mapping between SEVIR's VIL codes and rain rates, so that rain models run on VIL.

R = 0.5 (401^(code / 255) - 1) mm/h. It makes the networks' log rain linear in the code, and takes
the thresholds 16, 74, 133 and 219 to 0.2, 2.4, 11 and 86 mm/h. It is no physical retrieval.
"""

import numpy as np

from prediff_autoencoder.scale import KNEE_RATE, MAX_LOG_RAIN

MISSING_CODE = 255
THRESHOLDS = (16, 74, 133, 160, 181, 219)


def decode(codes: np.ndarray) -> np.ndarray:
    """Stored codes as float32, NaN where missing."""
    codes = np.ascontiguousarray(codes)
    values = codes.astype(np.float32)
    values[codes == MISSING_CODE] = np.nan
    return values


def encode(mass: np.ndarray) -> np.ndarray:
    """Vertically integrated liquid in kg/m2 as unrounded codes, by SEVIR's own scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        codes = np.where(mass > 16 / 90.66, 83.9 + 38.9 * np.log(mass), 2 + 90.66 * mass)
    return np.where(mass <= 0, 0, codes)


def vil_to_rain(codes: np.ndarray) -> np.ndarray:
    """Codes as mm/h."""
    return KNEE_RATE * np.expm1(codes * (MAX_LOG_RAIN / 255))


def rain_to_vil(rate: np.ndarray) -> np.ndarray:
    """mm/h as codes."""
    # Rounding brings a whole code back whole, which matters on a threshold.
    return np.rint(np.log1p(rate / KNEE_RATE) * (256 * 255 / MAX_LOG_RAIN)) / 256

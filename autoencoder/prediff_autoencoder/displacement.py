"""Measures how far future frames lie from the newest one: the displacement that is encoded."""

import cv2
import numpy as np

from prediff_autoencoder.deformation import CELL

NEAR_PIXELS, FAR_PIXELS, FAR_SHARE = 8.0, 32.0, 0.15
SMALLEST_IMAGE = 48  # DIS needs room for its pyramid.


def measure_displacement(newest: np.ndarray, future: np.ndarray) -> np.ndarray:
    """The (x, y) pixels from each latent of each lead to where its rain is in the newest frame.

    Args:
        newest: Log rain (y, x). Both sides divide by 8.
        future: Log rain (lead, y, x) on the same pixels, NaN where unobserved.

    Returns:
        An array (lead, y / 8, x / 8, 2), smooth, and from DIS optical flow where it rains.
    """
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    rows, columns = (size // CELL for size in newest.shape)
    start, leads = _image(newest), []
    for frame in future:
        seen = np.isfinite(frame)
        flow = solver.calc(_image(np.where(seen, frame, newest)), start, None)  # type: ignore[call-overload]
        moves = 2 * _shrunk(flow, CELL // 2)[:rows, :columns]
        weight = np.sqrt(_shrunk(np.maximum(frame, newest, where=seen, out=0 * newest), CELL))
        evidence = np.dstack([moves * weight[..., None], weight])
        near, far = (
            cv2.GaussianBlur(evidence, (0, 0), px / CELL) for px in (NEAR_PIXELS, FAR_PIXELS)
        )
        blend = near + FAR_SHARE * far
        leads.append(blend[..., :2] / (blend[..., 2:] + 0.01))
    return np.stack(leads)


def _image(log_rain: np.ndarray) -> np.ndarray:
    image = cv2.convertScaleAbs(_shrunk(log_rain, 2), alpha=42)
    bottom, right = (max(SMALLEST_IMAGE - size, 0) for size in image.shape)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)


def _shrunk(field: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(field, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

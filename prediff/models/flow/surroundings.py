"""Rain and its trends around each latent, over areas wider than a training crop.

Growth and decay over such areas hold much of what can be known beyond motion, and a small network
learns them poorly from a small archive.
"""

import cv2
import numpy as np

VELOCITY = slice(0, 2)  # the channels that are a vector (x, y)
BLUR_LATENTS = {4: (1.5, 3.5, 8.0), 8: (1.2, 2.5, 5.0)}  # by the pixels a side of a latent


def describe_surroundings(
    latents: np.ndarray, coverage: np.ndarray, velocity: np.ndarray, cell: int
) -> np.ndarray:
    """Features (row, column, 27) of latents and coverage (frame, row, column, channel).

    `velocity` is (row, column, 2), as (x, y) quarters of a latent per step.
    """
    newest, seen = latents[-1], coverage[-1, ..., 0]
    both = (coverage[:-1] * coverage[-1] == 1)[..., 0].astype(np.float32)
    changes = (newest[..., 0] - latents[:-1, ..., 0]) * both
    fields = [
        newest[..., 0],
        (newest[..., 0] > 0.15) * seen,
        np.abs(newest[..., 1:]).mean(-1),
        4 * changes[-1],
        3 * changes.sum(0) / np.maximum(both.sum(0), 1),
        2 * np.abs(changes).sum(0) / np.maximum(both.sum(0), 1),
        seen,
    ]
    stacked, velocity = np.stack(fields, axis=-1), velocity.clip(-16, 16) / 4
    features = [velocity, np.linalg.norm(velocity, axis=-1, keepdims=True)]
    for blur in BLUR_LATENTS[cell]:
        smooth: np.ndarray = cv2.GaussianBlur(stacked, (0, 0), blur)
        smooth[..., :-1] /= smooth[..., -1:] + 0.01  # So rain reaches out over unseen places.
        down, across = np.gradient(smooth[..., 0])
        rise_ahead = blur * (across * velocity[..., 0] + down * velocity[..., 1])
        features += [smooth, rise_ahead[..., None]]
    return np.concatenate(features, axis=-1)

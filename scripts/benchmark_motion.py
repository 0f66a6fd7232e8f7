"""How well the motion is found when real rain is shifted by a known amount.

python scripts/benchmark_motion.py RADAR_FOLDER

Each event's middle frame is moved over a fixed grid. The error is the distance of the mean velocity
over the rain from the true one, as a share of the true speed.
"""

import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import prediff
from prediff.geometry.motion import to_lattice
from prediff.geometry.optical_flow import estimate_motion

SPEEDS_KMH, STEPS_MINUTES, PIXELS_KM = (30, 60, 120), (4, 5, 10, 15), (0.5, 1, 2, 4)
CLUTTER_PIXELS = (5, 10, 20)  # a step; 60 km/h at 1 km and 5, 10 and 20 minutes
HEADING = np.array([0.8, -0.6])


def error(rain: np.ndarray, pixels: float, fixed: np.ndarray | float = 0) -> float:
    """`fixed` is added to each frame: clutter, or NaN beyond coverage."""
    shifts = (np.column_stack([np.eye(2), age * pixels * HEADING]) for age in range(-3, 1))
    frames = [
        cv2.warpAffine(rain, shift, rain.shape[::-1], borderMode=cv2.BORDER_WRAP)
        for shift in shifts
    ]
    frames = np.float32(np.stack(frames) + fixed)
    wet = to_lattice(rain + 0 * frames[-1]) > 0.1
    found = estimate_motion(frames).velocity[wet].mean(0)
    return float(np.linalg.norm(found / pixels - HEADING))


def standing(shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
    rates = rng.uniform(1, 30, shape)
    smooth = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 3)
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    return {
        "over specks of clutter": rates * (rng.random(shape) < 0.05),
        "over patches of clutter": rates * (smooth > np.quantile(smooth, 0.95)),
        "within a round coverage": np.where(np.hypot(y, x) < 0.9, 0, np.nan),
    }


speeds = {kmh * m / 60 / km for kmh, m, km in product(SPEEDS_KMH, STEPS_MINUTES, PIXELS_KM)}
errors, rng = defaultdict(dict), np.random.default_rng(0)
for path in sorted(Path(sys.argv[1]).glob("*.nc")):
    radar = prediff.open_radar(path)
    rain = np.nan_to_num(radar[len(radar) // 2].values)
    for pixels in sorted(speeds):
        errors["shifted"][path.stem, pixels] = error(rain, pixels)
    for (case, fixed), pixels in product(standing(rain.shape, rng).items(), CLUTTER_PIXELS):
        errors[case][path.stem, pixels] = error(rain, pixels, fixed)
for case, values in errors.items():
    each = pd.Series(values)
    print(
        f"{case}: {(each < 0.1).sum()} of {len(each)} within 10%, median {each.median():.1%}, "
        f"worst {each.max():.1%} ({each.idxmax()[0]}, {each.idxmax()[1]:.3g} pixels a step)"
    )

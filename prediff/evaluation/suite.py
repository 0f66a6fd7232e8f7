"""The `storms-1` suite: simulated storms that only the holder of a secret seed can draw."""

import hashlib
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import cv2
import numpy as np

from prediff.data.simulator import simulate_storm
from prediff.evaluation.radar import CONTEXT_FRAMES, RAIN
from prediff.evaluation.task import Event, Frames, Span, Task

SUITE = "storms-1"
LEADS, STEP_MINUTES, GAP_SHARE = 6, 10, 0.1
FACTORS: dict[str, dict[str, dict[str, Any]]] = {
    "noise": {"low": {"change": 0.3}, "high": {"change": 1.5}},
    "field": {"smooth": {"roughness": 0.2}, "rough": {"roughness": 2}},
    "motion": {"stationary": {}, "non-stationary": {"turning_degrees_per_hour": 50}},
    "gaps": {"random": {}, "clustered": {}, "regular": {}},
    "domain": {"128 km": {"shape": (128, 128)}, "256 km": {"shape": (256, 256)}},
}


def suite_task(secret: str) -> Task:
    """One storm for each combination of the factors. The secret is recorded nowhere."""
    events, times = [], np.array([1 - CONTEXT_FRAMES, 0, LEADS], f"datetime64[{STEP_MINUTES}m]")
    for levels in product(*FACTORS.values()):
        factors, name = dict(zip(FACTORS, levels, strict=True)), "_".join(levels).replace(" ", "")
        seed = int.from_bytes(hashlib.sha256(f"{secret}/{name}".encode()).digest())
        events.append(Event(name, [Span(name, 0, *times)], partial(_draw, seed, factors), factors))
    protocol = {"name": SUITE, "context_frames": CONTEXT_FRAMES, "lead": LEADS * STEP_MINUTES}
    leads = [float(STEP_MINUTES * count) for count in range(1, LEADS + 1)]
    data = {"name": "simulated storms", "subset": False}
    return Task(protocol, data, RAIN, leads, events, dated=False)


def _draw(seed: int, factors: dict[str, str], positions: Sequence[int]) -> Frames:
    rng = np.random.default_rng([seed, 1])
    wind = rng.uniform(15, 50) * np.exp(2j * np.pi * rng.random())
    settings = {
        k: v for factor, level in factors.items() for k, v in FACTORS[factor][level].items()
    }
    storm = simulate_storm(
        seed,
        frames=CONTEXT_FRAMES + LEADS,
        step_minutes=STEP_MINUTES,
        wind_kmh=(wind.real, wind.imag),
        **settings,
    )
    storm.values[:, _gaps(factors["gaps"], storm.shape[1:], rng)] = np.nan
    # A copy, since a view would carry the future along in its base.
    yield storm[:CONTEXT_FRAMES].copy(), storm.values[CONTEXT_FRAMES:]


def _gaps(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if kind == "regular":
        period = 32
        rows, columns = (np.arange(size) % period < period * GAP_SHARE**0.5 for size in shape)
        return rows[:, None] & columns
    field: np.ndarray = rng.standard_normal(shape)
    if kind == "clustered":
        field = cv2.GaussianBlur(field, (0, 0), 8)
    return field < np.quantile(field, GAP_SHARE)

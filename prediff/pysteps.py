"""prediff behind the signature of pysteps' nowcast methods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.geometry.motion import Motion, to_lattice
from prediff.io.series import radar_array
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.nowcaster import Nowcaster


def forecast(
    precip: np.ndarray,
    velocity: np.ndarray | None,
    timesteps: int | Sequence[int],
    *,
    n_ens_members: int = 20,
    timestep: float = 5,
    kmperpixel: float = 1,
    precip_thr: float | None = None,
    transform: str | None = "auto",
    seed: int | None = None,
    model: str | Forecaster = "default",
    **ignored: Any,
) -> np.ndarray:
    """An ensemble (member, time, y, x) in the units of `precip`, NaN where that has no coverage.

    Args:
        precip: The last two or more frames (time, y, x), oldest first, in mm/h or in dB of mm/h.
        velocity: (2, y, x) in pixels a step, as pysteps' motion methods give it. None takes
            prediff's own motion, with which the model was trained.
        timesteps: How many steps, or a list of whole steps; step 0 is the newest frame.
        timestep: Minutes between frames.
        precip_thr: In dB, the level under which the result is dry; by default the input's least.
        transform: "dB" or None. By default it is dB if `precip` or `precip_thr` is negative.
        ignored: Settings of pysteps' own methods, so that a call to STEPS works unchanged.
    """
    frames = np.ma.filled(np.ma.asarray(precip, np.float32), np.nan)
    steps = (
        np.arange(1, timesteps + 1)
        if isinstance(timesteps, int | np.integer)
        else np.asarray(timesteps)
    )
    if frames.ndim != 3 or not len(steps) or (steps % 1 != 0).any() or (steps < 0).any():
        raise InputError(
            "precip must be (time, y, x), and timesteps a count or a list of whole steps"
        )
    dry = float(np.fmin.reduce(frames, axis=None))
    in_decibels = transform == "dB" or (transform == "auto" and min(dry, precip_thr or 0) < 0)
    if in_decibels:
        threshold = np.nextafter(np.float32(dry), np.inf) if precip_thr is None else precip_thr
        frames = np.where(frames < threshold, 0, 10 ** (frames / 10))

    forecaster = Nowcaster.from_pretrained(model) if isinstance(model, str) else model
    times = np.datetime64(0, "s") + np.arange(len(frames)) * np.timedelta64(
        round(60 * timestep), "s"
    )
    grid = Grid.from_corner(0, 0, (1000 * kmperpixel, 1000 * kmperpixel), frames.shape[1:], "")
    seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    inputs, leads = forecaster.prepare(
        radar_array(frames, times, grid), n_ens_members, max(steps.max(), 1) * timestep, seed
    )
    if velocity is not None:
        if np.shape(velocity) != (2, *grid.shape) or not np.isfinite(velocity).all():
            raise InputError(f"velocity must be finite and shaped {(2, *grid.shape)}")
        inputs = replace(
            inputs, known_motion=Motion(to_lattice(np.dstack(list(velocity)).astype(np.float32)))
        )

    rain = forecaster.whole_members(inputs, n_ens_members, leads, seed)[:, steps.astype(int) - 1]
    rain[:, steps == 0] = frames[-1]
    if in_decibels:
        decibels = 10 * np.log10(np.maximum(rain, 1e-30))
        rain = np.where(decibels < threshold, np.float32(min(dry, threshold)), decibels)
    return np.where(inputs.coverage, rain, np.nan)

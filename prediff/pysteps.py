"""prediff behind the signatures of pysteps' STEPS: for its datasets, and for plain arrays."""

import copy
import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid
from prediff.geometry.motion import Motion, to_lattice
from prediff.io.series import radar_array
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.registry import load_forecaster


def forecast_dataset(
    dataset: xr.Dataset, timesteps: int | Sequence[float], *arguments: Any, **options: Any
) -> Any:
    """An ensemble as a pysteps dataset (ens_number, time, y, x), called as STEPS is.

    Args:
        dataset: The last two or more frames as pysteps holds them, in mm/h or in dB of mm/h.
            Without `velocity_x` and `velocity_y`, prediff finds the motion itself.
        timesteps: How many steps, or a list of whole steps.
        arguments: STEPS' further arguments, from `n_ens_members` on.
        options: Those of `forecast`. The step, the pixel size and in dB the threshold are by
            default the dataset's.

    Example:
        `forecast_dataset(pysteps.motion.get_method("lucaskanade")(dataset), 12, 20)`
    """
    helpers = import_extra("pysteps.xarray_helpers", "pysteps", "forecast_dataset")
    rain = dataset[dataset.attrs["precip_var"]]
    units, transform = rain.attrs.get("units"), rain.attrs.get("transform")
    if units != "mm/h" or transform not in (None, "dB"):
        raise InputError(
            f"the dataset is in {units} with the transform {transform}; give mm/h or dB of mm/h, "
            "as from pysteps.utils.to_rainrate"
        )
    velocity = None
    if "velocity_x" in dataset:
        velocity = np.stack([dataset["velocity_x"], dataset["velocity_y"]])
    given = inspect.signature(forecast).bind(
        rain.values, velocity, timesteps, *arguments, **options
    )
    known = {
        "timestep": dataset["time"].attrs["stepsize"] / 60,
        "kmperpixel": Grid(dataset["y"].variable, dataset["x"].variable).pixel_km,
        "precip_thr": rain.attrs.get("threshold"),
        "transform": transform,
    }
    given.arguments |= {key: known[key] for key in known if given.arguments.get(key) is None}
    result = forecast(*given.args, **given.kwargs)
    members, *seconds = result if given.arguments.get("measure_time") else (result,)
    if members is not None:
        members = helpers.convert_output_to_xarray_dataset(dataset, timesteps, members)
    return (members, *seconds) if seconds else members


def forecast(
    precip: np.ndarray,
    velocity: np.ndarray | None,
    timesteps: int | Sequence[float],
    n_ens_members: int = 20,
    n_cascade_levels: Any = None,
    precip_thr: float | None = None,
    norain_thr: Any = None,
    kmperpixel: float | None = None,
    timestep: float | None = None,
    extrap_method: Any = None,
    decomp_method: Any = None,
    bandpass_filter_method: Any = None,
    noise_method: Any = None,
    noise_stddev_adj: Any = None,
    ar_order: Any = None,
    vel_pert_method: Any = None,
    conditional: Any = None,
    probmatching_method: Any = None,
    mask_method: Any = None,
    seed: int | None = None,
    num_workers: Any = None,
    fft_method: Any = None,
    domain: Any = None,
    extrap_kwargs: Any = None,
    filter_kwargs: Any = None,
    noise_kwargs: Any = None,
    vel_pert_kwargs: Any = None,
    mask_kwargs: Any = None,
    measure_time: bool = False,
    callback: Callable[[np.ndarray], object] | None = None,
    return_output: bool = True,
    *,
    transform: str | None = "auto",
    model: str | Forecaster = "default",
    **ignored: Any,
) -> Any:
    """An ensemble (member, time, y, x) in the units of `precip`, NaN where that has no coverage.

    The parameters are those of STEPS in its order, with two arrays in place of its dataset. The
    ones not listed here have no effect.

    Args:
        precip: The last two or more frames (time, y, x), oldest first, in mm/h or in dB of mm/h.
        velocity: (2, y, x) in pixels a step, as pysteps' motion methods give it. None takes
            prediff's own motion, with which the model was trained.
        timesteps: How many steps, or a list of whole steps; step 0 is the newest frame.
        n_ens_members: How many members.
        precip_thr: In dB, the level under which the result is dry; by default the input's least.
        kmperpixel: The pixel size; by default 1.
        timestep: Minutes between frames; by default 5.
        seed: The same seed gives the same members; by default they are random.
        measure_time: Return (ensemble, seconds to set up, seconds to forecast).
        callback: Called with (member, y, x) for each of `timesteps` in turn.
        return_output: If False, None stands in place of the ensemble.
        transform: "dB", or None for mm/h, where negative values are missing. By default the
            values and `precip_thr` decide.
        model: A forecaster, or its name or folder.
        ignored: Settings of pysteps' other methods.

    Example:
        `forecast(frames, velocity, 12, 20, kmperpixel=1, timestep=5)`
    """
    began = time.perf_counter()
    frames = np.ma.filled(np.ma.asarray(precip, np.float32), np.nan)
    steps = np.asarray(timesteps)
    steps = steps if steps.ndim else np.arange(1, steps + 1)
    if frames.ndim != 3 or steps.ndim != 1 or not len(steps) or (steps % 1 != 0).any():
        raise InputError(
            "precip must be (time, y, x), and timesteps a count or a list of whole steps"
        )
    if (steps < 0).any() or transform not in ("auto", "dB", None):
        raise InputError('timesteps must not be negative, and transform must be "dB" or None')
    dry = float(np.fmin.reduce(frames, axis=None))
    in_decibels = transform == "dB" or (transform == "auto" and _in_decibels(frames, precip_thr))
    if in_decibels:
        threshold = np.nextafter(np.float32(dry), np.inf) if precip_thr is None else precip_thr
        frames = np.where(frames < threshold, 0, 10 ** (frames / 10))
    else:
        frames = np.where(frames < 0, np.nan, frames)

    forecaster = load_forecaster(model) if isinstance(model, str) else model
    minutes, metres = timestep or 5, 1000 * (kmperpixel or 1)
    step = np.timedelta64(round(60 * minutes), "s")
    grid = Grid.from_corner(0, 0, (metres, metres), frames.shape[1:], "")
    radar = radar_array(frames, np.datetime64(0, "s") + np.arange(len(frames)) * step, grid)
    seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    # pysteps gives three frames as a rule, so those before them are no gap to warn of.
    reader = copy.copy(forecaster)
    reader.context_frames = min(max(len(frames), 2), forecaster.context_frames)
    inputs, leads = reader.prepare(radar, n_ens_members, max(steps.max(), 1) * minutes, seed)
    absent = [(forecaster.context_frames - len(inputs.frames), 0), (0, 0), (0, 0)]
    inputs = replace(inputs, frames=np.pad(inputs.frames, absent, constant_values=np.nan))
    if velocity is not None:
        if np.shape(velocity) != (2, *grid.shape) or not np.isfinite(velocity).all():
            raise InputError(f"velocity must be finite and shaped {(2, *grid.shape)}")
        inputs = replace(
            inputs, known_motion=Motion(to_lattice(np.dstack(list(velocity)).astype(np.float32)))
        )

    ready = time.perf_counter()
    rain = forecaster.whole_members(inputs, n_ens_members, leads, seed)[:, steps.astype(int) - 1]
    rain[:, steps == 0] = frames[-1]
    if in_decibels:
        decibels = 10 * np.log10(np.maximum(rain, 1e-30))
        rain = np.where(decibels < threshold, np.float32(min(dry, threshold)), decibels)
    rain = np.where(inputs.coverage, rain, np.nan)
    if callback:
        for members in rain.swapaxes(0, 1):
            callback(members)
    result = rain if return_output else None
    return (result, ready - began, time.perf_counter() - ready) if measure_time else result


def _in_decibels(frames: np.ndarray, precip_thr: float | None) -> bool:
    """Rain in dB has negative values too, but many different ones, and none is a fill value."""
    if precip_thr is not None and precip_thr < 0:
        return True
    negative = np.unique(frames[frames < 0])
    if len(negative) == 0 or len(negative) > 2:
        return len(negative) > 0
    # One or two negative values mark either missing rates or dry decibels. Rates have a dry value
    # of their own, which is 0, and no rain is as weak as a fill value of -99 or less would be.
    zeros = np.count_nonzero(frames == 0) > 0.01 * np.count_nonzero(frames >= 0)
    return not zeros and -99 < negative[-1] < -1

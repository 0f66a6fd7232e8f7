"""pysteps STEPS, the reference ensemble that prediff is measured against."""

import contextlib
import gc
import io
from collections.abc import Iterator

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.boxes import Box
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.inputs import NowcastInput

RAIN_THRESHOLD_DB = -10.0  # 0.1 mm/h
DRY_DB = -15.0


class Steps(Forecaster):
    """Lucas-Kanade motion, rain in dB, the spectral domain, and pysteps' defaults otherwise."""

    name = "steps"
    context_frames = 3
    tile_pixels = None

    def __init__(self, workers: int = 1) -> None:
        import_extra("pysteps", "pysteps", "the model 'steps'")
        self.workers = workers

    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        rain = inputs.frames[-self.context_frames :, *box.region].astype(np.float64)
        if np.isnan(rain).all(axis=(1, 2)).any():
            raise InputError(f"{inputs.name}: STEPS needs the last three frames, with no gap")
        decibels = np.where(rain < 0.1, DRY_DB, 10 * np.log10(np.maximum(rain, 0.1)))
        times = inputs.start + inputs.step * np.arange(1 - len(rain), 1)
        dataset = xr.Dataset(
            {"rain": (("time", "y", "x"), decibels)},
            {"time": ("time", times, {"stepsize": 60 * inputs.step_minutes})},
            {"precip_var": "rain"},
        )
        with contextlib.redirect_stdout(io.StringIO()):  # pysteps prints as it goes.
            from pysteps import motion, nowcasts

            forecast = nowcasts.get_method("steps")(
                motion.get_method("lucaskanade")(dataset),
                leads,
                n_ens_members=members,
                precip_thr=RAIN_THRESHOLD_DB,
                kmperpixel=inputs.grid.pixel_km,
                timestep=inputs.step_minutes,
                domain="spectral",
                seed=seed % 2**32,
                num_workers=self.workers,
            )
        gc.collect()  # pysteps leaves its arrays in reference cycles, up to a gigabyte a call.
        # Without rain, it returns a bare array.
        made = forecast["rain"] if isinstance(forecast, xr.Dataset) else forecast
        for member in np.asarray(made, np.float32):
            yield np.where(member < RAIN_THRESHOLD_DB, np.float32(0), 10 ** (member / 10))

"""Whatever can be scored: forecasters, users' functions and forecasts saved by other tools."""

import hashlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.data.sevir.archive import CREDIT
from prediff.errors import InputError
from prediff.evaluation.sevir import VIL
from prediff.evaluation.task import Quantity
from prediff.io.readers.cf import choose_variable
from prediff.io.readers.source import reading
from prediff.io.units import require_units, to_rate
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.reading import read_input
from prediff.nowcast.registry import load_forecaster


@dataclass(frozen=True)
class Request:
    """All that a candidate is told. The truth is not in it."""

    window_id: str
    context: xr.DataArray
    leads: int
    members: int
    seed: int


@dataclass(frozen=True)
class Candidate:
    """`predict` gives ([member,] lead, y, x) in the context's units and orientation.

    `about` goes into the results, and must change whenever the forecasts would.
    """

    name: str
    predict: Callable[[Request], Any]
    about: dict[str, Any]
    timed: bool = True


def load_candidate(name: str, quantity: Quantity, device: str = "auto") -> Candidate:
    if re.fullmatch(r"[\w.]+:\w+", name):
        return _function(name)
    return from_forecaster(load_forecaster(name, device=device), quantity)


def from_forecaster(forecaster: Forecaster, quantity: Quantity) -> Candidate:
    def predict(request: Request) -> np.ndarray:
        rain = request.context.copy(data=quantity.to_rain(request.context.values))
        rain.encoding["source"] = request.window_id
        inputs = read_input(rain, forecaster.context_frames, units="mm/h")
        members = forecaster.whole_members(inputs, request.members, request.leads, request.seed)
        return quantity.from_rain(members)

    about = forecaster.provenance()
    if (
        quantity is VIL
        and forecaster.trained_on is not None
        and CREDIT["source"] not in forecaster.trained_on
    ):
        about["note"] = "not trained on SEVIR"
    return Candidate(forecaster.name, predict, about)


def _function(name: str) -> Candidate:
    module_name, function_name = name.split(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
        function = getattr(module, function_name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"--model {name}: {error}") from error

    def predict(request: Request) -> Any:
        return function(
            request.context, leads=request.leads, members=request.members, seed=request.seed
        )

    checksum = hashlib.sha256(Path(inspect.getfile(module)).read_bytes()).hexdigest()
    return Candidate(name, predict, {"model": name, "model_checksum": checksum})


def saved_forecasts(folder: Path) -> Candidate:
    """Files named `<window id>.npy`, or NetCDF files, which are matched by their times and grid."""
    files = sorted(path for pattern in ("*.npy", "*.nc") for path in folder.glob(pattern))
    if not files:
        raise InputError(f"{folder}: holds no .npy or .nc forecasts")
    by_first_time = defaultdict(list)
    for path in (path for path in files if path.suffix == ".nc"):
        with reading(path), xr.open_dataset(path) as dataset:
            by_first_time[dataset["time"].values[0].astype("datetime64[s]")].append(path)

    def predict(request: Request) -> np.ndarray:
        path, times = folder / f"{request.window_id}.npy", request.context["time"].values
        if path.exists():
            with reading(path):
                return np.load(path)
        valid = (times[-1] + np.arange(1, request.leads + 1) * (times[-1] - times[-2])).astype(
            "datetime64[s]"
        )
        found = {
            path: _read_netcdf(path, valid, request.context) for path in by_first_time[valid[0]]
        }
        named = [path for path in found if path.stem == request.window_id]
        fitting = [path for path in named or found if found[path] is not None]
        if len(fitting) != 1:
            raise InputError(
                f"{folder}: {len(fitting)} forecasts fit {request.window_id}; save one as "
                f"{request.window_id}.npy, or as NetCDF on its grid, valid from {valid[0]}"
            )
        return np.asarray(found[fitting[0]])

    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    name = folder.resolve().name
    about = {"model": name, "files_checksum": hashlib.sha256(repr(stamps).encode()).hexdigest()}
    return Candidate(name, predict, about, timed=False)


def _read_netcdf(path: Path, valid: np.ndarray, context: xr.DataArray) -> np.ndarray | None:
    """The rates at the valid times, or None if they are on another grid."""
    with reading(path), xr.open_dataset(path) as dataset:
        field = dataset[choose_variable(dataset, None, str(path))]
        units = require_units(field.attrs.get("units"), path)
        try:
            for axis in "yx":
                pixel = abs(float(context[axis][1] - context[axis][0]))
                field = field.sel(
                    {axis: context[axis].values}, method="nearest", tolerance=pixel / 10
                )
        except KeyError:
            return None
        if not np.isin(valid, field["time"].values).all():
            raise InputError(f"{path}: lacks some of the times from {valid[0]} to {valid[-1]}")
        values = field.sel(time=valid).transpose(..., "time", "y", "x").values
    hours = (context["time"].values[-1] - context["time"].values[-2]) / np.timedelta64(1, "h")
    return to_rate(values, units, hours)[0]

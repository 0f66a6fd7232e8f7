"""Files for other tools: contexts go out, and saved forecasts come in."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.evaluation.request import Candidate, InvalidForecast, Request
from prediff.evaluation.task import Task
from prediff.geometry.subgrid import on_pixels_of
from prediff.io.destination import check_output, kind_of
from prediff.io.readers.cf import choose_variable, open_cf
from prediff.io.readers.source import reading
from prediff.io.units import Units, parse_units, require_units, to_rate
from prediff.progress import progress_bar


def write_contexts(
    task: Task, folder: Path, inputs: Collection[Path] = (), overwrite: bool = False
) -> int:
    """Write each window's context as `<window id>.nc`, and return their number."""
    paths = {name: folder / f"{name}.nc" for name in task.window_ids}
    for path in paths.values():
        check_output(path, "context", inputs, overwrite)
    # A context of an earlier run could reveal the truth of one of these windows.
    for stale in set(folder.glob("*.nc")) - set(paths.values()):
        if kind_of(stale) == "context":
            raise InputError(f"{stale}: is the context of another window; use a new folder")
    count = 0
    with progress_bar("contexts") as show:
        for window in (each for event in task.events for each in event.windows() if each.usable):
            with atomic_write(paths[window.id]) as path:
                save_context(window.context, len(window.truth), path)
            count += 1
            show(count / len(paths))
    return count


def save_context(context: xr.DataArray, leads: int, path: Path) -> None:
    """Write one context, with the number of leads that are asked for."""
    context.to_dataset(name="context").assign_attrs(leads=leads).to_netcdf(path, engine="netcdf4")


def forecast_files(folder: Path) -> list[Path]:
    """The `.npy` and `.nc` files in a folder of saved forecasts."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    files = sorted(path for ending in ("npy", "nc") for path in folder.glob(f"[!.]*.{ending}"))
    if not files:
        raise InputError(f"{folder}: holds no .npy or .nc forecasts")
    return files


def saved_forecasts(folder: Path, protocol: str, window_ids: Collection[str]) -> Candidate:
    """The files `<window id>.npy` or `.nc` as a candidate.

    For the protocol `radar`, NetCDF files of other names are matched by their times and grid.
    """
    files = [path for path in forecast_files(folder) if kind_of(path) != "context"]
    named = {path.stem: path for path in files}  # Of the two endings, `.npy` sorts last and wins.
    others = [named[stem] for stem in sorted(named.keys() - window_ids)]

    @cache
    def by_first_time() -> dict[np.datetime64, list[tuple[Path, xr.Dataset]]]:
        found = defaultdict(list)
        for path in (path for path in others if path.suffix == ".nc" and protocol == "radar"):
            with reading(path), open_cf(path) as dataset:
                first = dataset["time"].values[0].astype("datetime64[s]")
                found[first].append((path, xr.Dataset(coords={k: dataset[k].values for k in "yx"})))
        return found

    def predict(request: Request) -> np.ndarray:
        context, name = request.context, request.window_id
        times = context["time"].values.astype("datetime64[s]")
        valid = times[-1] + np.arange(1, request.leads + 1) * (times[-1] - times[-2])
        if name in named:
            fitting = [named[name]]
        else:
            grids = by_first_time()[valid[0]]
            fitting = [path for path, grid in grids if on_pixels_of(grid, context) is not None]
        if len(fitting) != 1:
            raise InvalidForecast(
                f"{folder}: {len(fitting)} forecasts fit {name}; save one as {name}.npy or .nc"
            )
        with reading(fitting[0]):
            if fitting[0].suffix == ".npy":
                return np.load(fitting[0])
            return _read_netcdf(fitting[0], valid, context, protocol)

    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    name = folder.resolve().name
    about = {"model": name, "files_checksum": hashlib.sha256(repr(stamps).encode()).hexdigest()}
    return Candidate(name, predict, about, timed=False)


def _read_netcdf(path: Path, valid: np.ndarray, context: xr.DataArray, protocol: str) -> np.ndarray:
    with open_cf(path) as dataset:
        field = on_pixels_of(dataset[choose_variable(dataset, None, str(path))], context)
        if field is None:
            raise InvalidForecast(f"{path}: is not on the grid of its context")
        if not np.isin(valid, field["time"].values).all():
            raise InvalidForecast(f"{path}: lacks some of the times from {valid[0]} to {valid[-1]}")
        values = field.sel(time=valid).transpose(..., "time", "y", "x").values
    units = str(field.attrs.get("units", ""))
    hours = (valid[0] - context["time"].values[-1]) / np.timedelta64(1, "h")
    if protocol.startswith("sevir"):
        return _as_codes(values, units, hours, path)
    if not units:
        raise InvalidForecast(f"{path}: {field.name} needs the attribute units, such as mm/h")
    return to_rate(values, require_units(units, path), hours)[0]


def _as_codes(values: np.ndarray, units: str, hours: float, path: Path) -> np.ndarray:
    from prediff.data.sevir import vil  # It loads torch.

    compact, parsed = units.lower().replace(" ", ""), parse_units(units)
    if compact in ("", "1", "vil", "code", "vilcode", "vilcodes"):
        return values
    if compact == "vil/255":
        return 255 * values
    if compact.startswith("kg") and parsed == Units("amount"):
        return vil.encode(values)
    if parsed and parsed.kind == "rate":
        return vil.rain_to_vil(to_rate(values, parsed, hours)[0])
    raise InvalidForecast(
        f"{path}: has the units {units!r}; for SEVIR save VIL codes with none, kg m-2 or mm/h"
    )

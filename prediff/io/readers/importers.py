"""National formats that pysteps' importers read."""

import re
import warnings
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.geometry.projections import metres_in_unit, parse_crs
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.names import require_time_in_name
from prediff.io.readers.source import ReadOptions, Source, one_frame


def scan_with_pysteps(file: RadarFile, _: ReadOptions, importer: str) -> list[Source]:
    """One frame, with the time in the file's name."""
    methods = import_extra("pysteps.io", "pysteps", file.name)
    try:
        method = methods.get_method(importer, "importer")
    except ValueError as error:
        raise InputError(f"--importer {importer}: pysteps has no importer of that name") from error

    def load() -> xr.Dataset:
        # Its warnings are about the CF metadata that it adds, which is not used here.
        with file.on_disk() as path, warnings.catch_warnings(action="ignore", category=UserWarning):
            return method(str(path), **_arguments(importer, PurePath(file.name).name))

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        return _rain(load()).values[region][None]

    end = require_time_in_name(file.name)
    dataset = load()
    image = _rain(dataset)
    about = image.attrs
    if about.get("transform") and about["units"] != "dBZ":
        raise InputError(f"{file.name}: {importer} gives transformed values, which cannot be read")
    minutes = (about.get("accutime") or 0) if about["units"] == "mm" else 0
    start = end - np.timedelta64(round(60 * minutes), "s")
    source = Source(
        file.name,
        **one_frame(end, start),
        grid=_grid(dataset, image.shape),
        units=about["units"],
        read=read,
        format=f"pysteps' {importer}",
    )
    return [source]


def _rain(dataset: xr.Dataset) -> xr.DataArray:
    return dataset[dataset.attrs["precip_var"]]


def _arguments(importer: str, name: str) -> dict[str, Any]:
    if importer != "mch_gif":
        return {}
    minutes = re.search(r"_(\d{5})\.", name)
    return {
        "product": name[:3],
        "unit": "mm/h" if name[:3] == "RZC" else "mm",
        "accutime": float(minutes[1]) if minutes else 5.0,
    }


def _grid(dataset: xr.Dataset, shape: tuple[int, ...]) -> Grid:
    proj, factor = dataset.attrs["projection"] or "", 1.0
    if proj and parse_crs(proj).is_projected:
        metres = 1000 if dataset["x"].attrs["units"] == "km" else 1
        factor = metres / metres_in_unit(parse_crs(proj))
    dy, dx = (factor * float(dataset[axis].attrs["stepsize"]) for axis in "yx")
    y, x = (factor * float(dataset[axis][0]) for axis in "yx")
    return Grid.from_corner(x - dx / 2, y - dy / 2, (-dy, dx), shape, proj)

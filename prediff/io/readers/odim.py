"""ODIM HDF5 composites and images, as EUMETNET OPERA and its members write them."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path

import h5py
import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.source import Source, hdf_attribute

# In order of preference, for files that hold several.
QUANTITY_UNITS = {"RATE": "mm/h", "ACRR": "mm", "DBZH": "dBZ", "TH": "dBZ"}


def scan_odim(path: Path, file: h5py.File, variable: str | None) -> Source:
    kind = hdf_attribute("object", file["what"])
    if kind not in ("COMP", "IMAGE"):
        raise InputError(f"{path}: an ODIM {kind} object is no map; give a composite or an image")
    quantity, data = _choose_data(path, file, variable)
    what = _what_groups(data)
    gain, offset, nodata, undetect = (
        hdf_attribute(name, *what) for name in ("gain", "offset", "nodata", "undetect")
    )
    units, image = QUANTITY_UNITS.get(quantity), data["data"].name

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with h5py.File(path) as reopened:
            codes = reopened[image][region]
        values = codes.astype(np.float32) * np.float32(gain) + np.float32(offset)
        values[codes == undetect] = -np.inf if units == "dBZ" else 0
        values[codes == nodata] = np.nan
        return values[None]

    time, hours = _time("", file["what"]), None
    if quantity == "ACRR":  # The nominal time may be either end of the period.
        time = _time("end", *what)
        hours = (time - _time("start", *what)).total_seconds() / 3600 or None
    grid = _grid(file["where"], data["data"].shape)
    return Source(str(path), np.array([time], "datetime64[s]"), grid, units, read, hours)


def _what_groups(data: h5py.Group) -> list[h5py.Group | None]:
    """Attributes may stand at any level; the innermost wins."""
    return [data.get("what"), data.parent.get("what"), data.file.get("what")]


def _choose_data(path: Path, file: h5py.File, variable: str | None) -> tuple[str, h5py.Group]:
    found: dict[str, h5py.Group] = {}
    for dataset in (file[name] for name in file if name.startswith("dataset")):
        for data in (dataset[name] for name in dataset if name.startswith("data")):
            found.setdefault(hdf_attribute("quantity", *_what_groups(data)), data)
    wanted = [variable] if variable else list(QUANTITY_UNITS)
    for quantity in wanted:
        if quantity in found:
            return quantity, found[quantity]
    raise InputError(
        f"{path}: holds {', '.join(found)} but no {' or '.join(wanted)}; choose with --variable"
    )


def _time(prefix: str, *groups: h5py.Group | None) -> datetime:
    date, time = (hdf_attribute(prefix + part, *groups) for part in ("date", "time"))
    return datetime.strptime(date + time, "%Y%m%d%H%M%S")


def _grid(where: h5py.Group, shape: tuple[int, ...]) -> Grid:
    proj, longitude, latitude, height, width = (
        hdf_attribute(name, where) for name in ("projdef", "UL_lon", "UL_lat", "yscale", "xscale")
    )
    proj = proj.replace("+units=km", "+units=m")  # The scales are in metres regardless.
    return Grid.from_corner(*_project(proj, longitude, latitude), (height, width), shape, proj)


@cache
def _project(proj: str, longitude: float, latitude: float) -> tuple[float, float]:
    import pyproj

    return pyproj.Proj(proj)(longitude, latitude)

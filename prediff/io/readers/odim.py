"""ODIM HDF5 composites and images, as EUMETNET OPERA and its members write them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import h5py
import numpy as np

from prediff.errors import InputError
from prediff.geometry.grid import Grid, Region
from prediff.geometry.projections import ground_scale, in_unit, parse_crs, projector
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.names import name_order
from prediff.io.readers.source import (
    Encoding,
    NotObserved,
    ReadOptions,
    Source,
    hdf_attribute,
    one_frame,
)

# In order of preference, for files that hold several.
QUANTITY_UNITS = {"RATE": "mm/h", "ACRR": "mm", "DBZH": "dBZ", "DBZ": "dBZ", "TH": "dBZ"}
Corners = tuple[tuple[str, float, float], ...]  # such as ("UL", longitude, latitude)


def scan_odim(file: RadarFile, root: h5py.File, options: ReadOptions) -> list[Source]:
    """The observed images of one quantity and level."""
    kind = hdf_attribute("object", root["what"], default="COMP")
    if kind not in ("COMP", "IMAGE", "CVOL"):
        raise InputError(
            f"{file.name}: an ODIM {kind} object is no map; give a composite or an image"
        )
    quantity, images = _choose_quantity(file.name, root, options.variable)
    images = [data for data in images if not _is_simulated(data)]
    if not images:
        raise NotObserved(f"{file.name}: is marked as simulated: a forecast, not an observation")
    if len(images) == 1:
        options.choose_level(file.name, [images[0].name])
        return [_source(file, quantity, images[0], own_time=False)]

    # Images that differ in nothing but their time are frames; any others are levels.
    kinds = {str([_what(name, data) for name in ("product", "prodpar")]) for data in images}
    ends = {_time("end", data) for data in images}
    if len(kinds) == 1 and len(ends) == len(images) and None not in ends:
        return [_source(file, quantity, data, own_time=True) for data in images]
    level = options.choose_level(file.name, [data.name for data in images], default=0)
    return [_source(file, quantity, images[level], own_time=False)]


def _source(file: RadarFile, quantity: str, data: h5py.Group, own_time: bool) -> Source:
    image = data["data"].name

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with h5py.File(file.target()) as reopened:
            return reopened[image][region][None]

    what = _groups("what", data)
    gain, offset, undetect, nodata = (
        hdf_attribute(name, *what, default=default)
        for name, default in (("gain", 1), ("offset", 0), ("undetect", None), ("nodata", None))
    )
    no_echo, no_coverage = (() if code is None else (float(code),) for code in (undetect, nodata))
    if str(no_echo) == str(no_coverage):  # One code for both says nothing about no echo.
        no_echo = ()
    # An amount's nominal time may be either end of its period.
    end = _time("end", data) if own_time or quantity == "ACRR" else None
    start = _time("start", data) if end and quantity == "ACRR" else None
    time = end or _time("", data.file) or _time("end", data)
    if not time:
        raise ValueError("it states no time")
    return Source(
        file.name,
        **one_frame(time, start),
        grid=_scan_grid(file.name, _groups("where", data), data["data"].shape),
        units=QUANTITY_UNITS.get(quantity),
        read=read,
        encoding=Encoding(float(gain), float(offset), no_echo, no_coverage),
        format=f"ODIM HDF5, {quantity}",
    )


def _groups(kind: str, data: h5py.Group) -> list[h5py.Group]:
    """Attributes may stand at any level; the innermost wins."""
    return [level[kind] for level in (data, data.parent, data.file) if kind in level]


def _what(name: str, data: h5py.Group) -> str | None:
    return hdf_attribute(name, *_groups("what", data), default=None)


def _is_simulated(data: h5py.Group) -> bool:
    flag = hdf_attribute("simulated", *_groups("how", data), default=False)
    return str(flag).lower() in ("true", "1")


def _choose_quantity(
    name: str, root: h5py.File, variable: str | None
) -> tuple[str, list[h5py.Group]]:
    def numbered(group: h5py.Group, prefix: str) -> list[h5py.Group]:
        names = (key for key in group if key.removeprefix(prefix).isdigit())
        return [group[key] for key in sorted(names, key=name_order)]

    found: dict[str, list[h5py.Group]] = defaultdict(list)
    for dataset in numbered(root, "dataset"):
        for data in numbered(dataset, "data"):
            # DMI names the quantity in `product`.
            found[str(_what("quantity", data) or _what("product", data)).upper()].append(data)
    wanted = [variable.upper()] if variable else list(QUANTITY_UNITS)
    for quantity in wanted:
        if quantity in found:
            return quantity, found[quantity]
    raise InputError(
        f"{name}: holds {', '.join(found)} but no {' or '.join(wanted)}; choose with --variable"
    )


def _time(edge: str, data: h5py.Group) -> datetime | None:
    date, time = (_what(edge + part, data) for part in ("date", "time"))
    if not date or not time:
        return None
    return datetime.strptime(date[:8] + time[:6].ljust(6, "0"), "%Y%m%d%H%M%S")


def _scan_grid(name: str, where: list[h5py.Group], shape: tuple[int, ...]) -> Grid:
    def number(key: str) -> float:
        return float(hdf_attribute(key, *where, default=0))

    corners = tuple(
        (corner, number(f"{corner}_lon"), number(f"{corner}_lat"))
        for corner in ("UL", "LL", "UR", "LR")
        if any(f"{corner}_lon" in group.attrs for group in where)
    )
    proj = hdf_attribute("projdef", *where)
    try:
        return _grid(proj, corners, (number("yscale"), number("xscale")), shape)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@lru_cache(64)
def _grid(proj: str, corners: Corners, scale: tuple[float, float], shape: tuple[int, ...]) -> Grid:
    """The grid that the corners and the (y, x) scale agree on."""
    if not corners:
        raise InputError("states no corner, so it cannot be placed")
    crs = parse_crs(proj)
    if crs.is_projected:
        crs = in_unit(crs, 1)  # The scales are in metres whatever the projection's unit.
    xs, ys = {}, {}  # by side: L(eft) and R(ight); U(pper) and L(ower)
    for corner, lon, lat in reversed(corners):  # The upper left corner has the last word.
        xs[corner[1]], ys[corner[0]] = projector(crs)(lon, lat) if crs.is_projected else (lon, lat)
    size, pixels = np.array(scale), np.array(shape)
    if crs.is_projected and size.max() < 20:  # MeteoSwiss gives km.
        size *= 1000

    margin = np.zeros(2)
    if len(xs) == len(ys) == 2:
        width = xs["R"] - xs["L"] if crs.is_projected else (xs["R"] - xs["L"]) % 360
        extent = np.array([ys["U"] - ys["L"], width])
        if crs.is_geographic or not size.all():
            size = extent / pixels
        elif np.allclose(extent / size, pixels - 1, rtol=0, atol=0.2):  # Corners are pixel centres.
            margin = size / 2
        elif not np.allclose(extent / size, pixels, rtol=0, atol=0.5):
            _check_scale(
                crs, extent, size * pixels, np.mean([*xs.values()]), np.mean([*ys.values()])
            )
            size = extent / pixels
    elif not size.all():
        raise InputError("states neither its scale nor two opposite corners")
    left = xs["L"] - margin[1] if "L" in xs else xs["R"] - pixels[1] * size[1]
    top = ys["U"] + margin[0] if "U" in ys else ys["L"] + pixels[0] * size[0]
    return Grid.from_corner(left, top, tuple(size), shape, crs.to_wkt())


def _check_scale(crs: Any, extent: np.ndarray, stated: np.ndarray, x: float, y: float) -> None:
    """The corners decide where the scale is slightly off, or is the distance on the ground."""
    ground = extent * ground_scale(crs, x, y)
    if not np.allclose(extent, stated, rtol=0.01) and not np.allclose(ground, stated, rtol=0.03):
        spans, gives = (
            f"{each[0] / 1000:.0f} by {each[1] / 1000:.0f}" for each in (extent, stated)
        )
        raise InputError(f"its corners span {spans} km, but its scale gives {gives} km")

"""National formats that pysteps' importers read."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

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

    def load() -> tuple[np.ndarray, Any, dict[str, Any]]:
        with file.on_disk() as path:
            return method(str(path), **_arguments(importer, PurePath(file.name).name))

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        return load()[0][region][None]

    end = require_time_in_name(file.name)
    image, _, about = load()
    if about["transform"] and about["unit"] != "dBZ":
        raise InputError(f"{file.name}: {importer} gives transformed values, which cannot be read")
    minutes = (about["accutime"] or 0) if about["unit"] == "mm" else 0
    start = end - np.timedelta64(round(60 * minutes), "s")
    source = Source(
        file.name,
        **one_frame(end, start),
        grid=_grid(about, image.shape),
        units=about["unit"],
        read=read,
        format=f"pysteps' {importer}",
    )
    return [source]


def _arguments(importer: str, name: str) -> dict[str, Any]:
    if importer != "mch_gif":
        return {}
    minutes = re.search(r"_(\d{5})\.", name)
    return {
        "product": name[:3],
        "unit": "mm/h" if name[:3] == "RZC" else "mm",
        "accutime": float(minutes[1]) if minutes else 5.0,
    }


def _grid(about: dict[str, Any], shape: tuple[int, ...]) -> Grid:
    proj, factor = about["projection"] or "", 1.0
    if proj and parse_crs(proj).is_projected:
        metres = 1000 if about.get("cartesian_unit") == "km" else 1
        factor = metres / metres_in_unit(parse_crs(proj))
    sign, top = (1, about["y2"]) if about["yorigin"] == "upper" else (-1, about["y1"])
    size = float(factor * sign * about["ypixelsize"]), float(factor * about["xpixelsize"])
    return Grid.from_corner(float(factor * about["x1"]), float(factor * top), size, shape, proj)

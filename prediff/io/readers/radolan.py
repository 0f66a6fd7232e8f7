"""DWD's binary RADOLAN composites, through wradlib."""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import cache

import numpy as np

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.source import Encoding, NotObserved, ReadOptions, Source, one_frame

HEADER = re.compile(rb"[A-Z%][A-Z0-9]\d{15}BY")  # product, day and time, site, month and year
REFLECTIVITIES = {"RX", "WX", "EX", "WN", "FX", "FZ"}
AMOUNTS = {
    *("RY", "RZ", "RW", "RH", "RB", "RL", "RU", "RV", "RQ", "RS", "YW"),
    *("EY", "EZ", "EH", "EB", "EW", "SQ", "SH", "SF"),
}
NO_DATA = -9999


def scan_radolan(file: RadarFile, options: ReadOptions) -> list[Source]:
    """One frame, turned so that row 0 is north."""
    load = import_extra("wradlib.io", "radolan", file.name).read_radolan_composite
    with file.open() as stream:
        size = stream.seek(0, 2)
        header = load(stream, loaddata=False)[1]
    product, shape = header["producttype"], (header["nrow"], header["ncol"])
    if header.get("predictiontime"):
        raise NotObserved(f"{file.name}: is DWD's forecast, not an observation")
    if product not in REFLECTIVITIES | AMOUNTS and not options.units:
        raise InputError(f"{file.name}: RADOLAN's {product} is no rain amount or reflectivity")
    if size < header["datasize"]:
        raise EOFError(f"{size} bytes, but its header promises {header['datasize']}")

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with file.open() as stream:
            values, about = load(stream, missing=NO_DATA)
        # Clutter keeps its flag after DWD has filled it; until then it holds one of these codes.
        clutter = about.get("cluttermask", [])
        unfilled = np.isin(np.rint(values.flat[clutter] / about["precision"]), (249, 2490))
        values.flat[np.compress(unfilled, clutter).astype(int)] = NO_DATA
        return values[::-1][region][None]

    reflectivity, end = product in REFLECTIVITIES, header["datetime"]
    source = Source(
        file.name,
        **one_frame(
            end, None if reflectivity else end - timedelta(seconds=header["intervalseconds"])
        ),
        grid=_grid(shape, "wgs84" if header.get("formatversion", 3) >= 5 else "sphere"),
        units="dBZ" if reflectivity else "mm",
        read=read,
        credit={"source": "DWD"},
        encoding=Encoding(
            0.5 if reflectivity else 1, -32.5 if reflectivity else 0, no_coverage=(NO_DATA,)
        ),
        format=f"RADOLAN, {product}",
    )
    return [source]


@cache
def _grid(shape: tuple[int, int], earth: str) -> Grid:
    georef = import_extra("wradlib.georef", "radolan", "RADOLAN")
    crs = georef.create_crs(f"dwd-radolan-{earth}")
    x, y = georef.get_radolan_coordinates(*shape, crs=crs, mode="edge")
    size = float(x[1] - x[0])
    return Grid.from_corner(x[0], y[0] + shape[0] * size, (size, size), shape, crs.to_wkt())

"""National formats that pysteps' importers read."""

from functools import partial
from pathlib import Path
from typing import Any

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid
from prediff.io.readers.names import require_time_in_name
from prediff.io.readers.source import Source

IMPORTERS_BY_ENDING = {".pgm": "fmi_pgm", ".pgm.gz": "fmi_pgm", ".gif": "mch_gif"}


def scan_with_pysteps(path: Path, importer: str) -> Source:
    methods = import_extra("pysteps.io", "pysteps", path)
    options: dict[str, dict[str, Any]] = {
        "fmi_pgm": {"gzipped": path.suffix == ".gz"},
        "mch_gif": {
            "product": path.name[:3],
            "unit": "mm/h" if path.name[:3] == "RZC" else "mm",
            "accutime": 5.0,
        },
    }
    try:
        load = partial(
            methods.get_method(importer, "importer"), str(path), **options.get(importer, {})
        )
    except ValueError as error:
        raise InputError(f"--importer {importer}: pysteps has no importer of that name") from error
    times = require_time_in_name(path)
    image, _, about = load()
    if about["transform"] and about["unit"] != "dBZ":
        raise InputError(f"{path}: {importer} gives transformed values, which cannot be read")
    sign, top = (1, about["y2"]) if about["yorigin"] == "upper" else (-1, about["y1"])
    size = sign * about["ypixelsize"], about["xpixelsize"]
    grid = Grid.from_corner(about["x1"], top, size, image.shape, about["projection"])
    hours = about["accutime"] and about["accutime"] / 60
    return Source(
        str(path), times, grid, about["unit"], lambda _, region: load()[0][region][None], hours
    )

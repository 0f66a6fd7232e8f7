"""KNMI HDF5 composites, of rain amount, rate or reflectivity."""

import re
from collections.abc import Sequence
from datetime import datetime

import h5py
import numpy as np

from prediff.geometry.grid import Grid, Region
from prediff.geometry.projections import metres_in_unit, parse_crs
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.source import Encoding, NotObserved, Source, hdf_attribute, one_frame

IMAGE = "image1/image_data"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


def scan_knmi(file: RadarFile, root: h5py.File) -> list[Source]:
    """The first image. Further ones of another quantity tell its quality, and are not read."""
    quantity = hdf_attribute("image_geo_parameter", root["image1"])
    if hdf_attribute("image_geo_parameter", root.get("image2"), default=None) == quantity:
        raise NotObserved(
            f"{file.name}: holds several images of rain, as KNMI's forecasts do; "
            "give observed composites, with one image a file"
        )

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with h5py.File(file.target()) as reopened:
            return reopened[IMAGE][region][None]

    start, end = (
        _parse_time(hdf_attribute(f"product_datetime_{edge}", root["overview"]))
        for edge in ("start", "end")
    )
    source = Source(
        file.name,
        **one_frame(end, start if quantity.endswith("[MM]") else None),
        grid=_grid(root["geographic"], root[IMAGE].shape),
        units=quantity.rpartition("[")[2].rstrip("]"),
        read=read,
        credit={"source": "KNMI"},
        encoding=_encoding(root["image1/calibration"]),
        format=f"KNMI HDF5, {quantity}",
    )
    return [source]


def _encoding(calibration: h5py.Group) -> Encoding:
    formula = hdf_attribute("calibration_formulas", calibration)
    match = re.fullmatch(r"GEO=(.+)\*PV\+?(.*)", formula.replace(" ", ""))
    if not match:
        raise ValueError(f"calibration {formula!r} is not linear")
    outside = hdf_attribute("calibration_out_of_image", calibration)
    missing = hdf_attribute("calibration_missing_data", calibration)
    gain, offset = float(match[1]), float(match[2] or 0)
    if missing == 0:  # Code 0 is labelled missing, but it fills the area without echo.
        return Encoding(gain, offset, (0,), (outside,))
    return Encoding(gain, offset, (), tuple({outside, missing}))


def _parse_time(text: str) -> datetime:
    # Month names are English whatever the locale, so %b will not do.
    day, month, rest = text.upper().split("-")
    return datetime.strptime(f"{day} {_MONTHS.index(month) + 1} {rest}", "%d %m %Y;%H:%M:%S.%f")


def _grid(geography: h5py.Group, shape: tuple[int, ...]) -> Grid:
    proj = hdf_attribute("projection_proj4_params", geography["map_projection"])
    units_in_km = 1000 / metres_in_unit(parse_crs(proj))
    width, height = (units_in_km * hdf_attribute(f"geo_pixel_size_{a}", geography) for a in "xy")
    left = hdf_attribute("geo_column_offset", geography) * width
    top = hdf_attribute("geo_row_offset", geography) * height
    return Grid.from_corner(left, top, (-height, width), shape, proj)

"""KNMI HDF5 composites, of rain amount or reflectivity."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np

from prediff.geometry.grid import Grid, Region
from prediff.io.readers.source import Source, hdf_attribute

IMAGE = "image1/image_data"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


def scan_knmi(path: Path, file: h5py.File) -> Source:
    calibration = file["image1/calibration"]
    gain, offset = _linear_formula(hdf_attribute("calibration_formulas", calibration))
    units = hdf_attribute("image_geo_parameter", file["image1"]).rpartition("[")[2].rstrip("]")
    uncovered = [hdf_attribute("calibration_out_of_image", calibration)]
    missing = hdf_attribute("calibration_missing_data", calibration)
    if missing != 0:  # Code 0 is labelled missing, but it fills the area without echo.
        uncovered.append(missing)

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        with h5py.File(path) as reopened:
            codes = reopened[IMAGE][region]
        return np.where(np.isin(codes, uncovered), np.nan, codes * gain + offset)[None]

    start, end = (
        _parse_time(hdf_attribute(f"product_datetime_{edge}", file["overview"]))
        for edge in ("start", "end")
    )
    hours = (end - start).total_seconds() / 3600
    times = np.array([end], "datetime64[s]")
    return Source(str(path), times, _grid(file), units, read, hours or None, {"source": "KNMI"})


def _linear_formula(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"GEO=(.+)\*PV\+?(.*)", text.replace(" ", ""))
    if not match:
        raise ValueError(f"calibration {text!r} is not linear")
    return float(match[1]), float(match[2] or 0)


def _parse_time(text: str) -> datetime:
    # Month names are English whatever the locale, so %b will not do.
    day, month, rest = text.upper().split("-")
    return datetime.strptime(f"{day} {_MONTHS.index(month) + 1} {rest}", "%d %m %Y;%H:%M:%S.%f")


def _grid(file: h5py.File) -> Grid:
    geography = file["geographic"]
    width, height = (1000 * hdf_attribute(f"geo_pixel_size_{axis}", geography) for axis in "xy")
    proj = hdf_attribute("projection_proj4_params", geography["map_projection"])
    return Grid.from_corner(
        left=hdf_attribute("geo_column_offset", geography) * width,
        top=hdf_attribute("geo_row_offset", geography) * height,
        size=(-height, width),
        shape=file[IMAGE].shape,
        # Most files give the Earth's radii in km.
        proj=re.sub(r"(\+[ab]=)(\d{4}\.\d*)", lambda m: f"{m[1]}{float(m[2]) * 1000:.3f}", proj),
    )

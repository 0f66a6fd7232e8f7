"""GeoTIFF images, which say where they are, but each in its own way when and of what."""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any

import numpy as np

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.names import require_time_in_name
from prediff.io.readers.source import Encoding, ReadOptions, Source, one_frame, refuse_forecast

DPC_NO_DATA, DPC_NO_ECHO = -9999, -9998  # as Italy's Radar-DPC writes them, without saying so
OPERA_NO_DATA, OPERA_NO_ECHO = -9999000, (-8888000, np.nan)
UNITS_BY_WORD = {"vmi": "dBZ", "dbz": "dBZ", "dbzh": "dBZ", "sri": "mm/h"}
UNITS_BY_QUANTITY = UNITS_BY_WORD | {"reflectivity": "dBZ", "rate": "mm/h", "acrr": "mm"}
_ITEM = re.compile(r'<Item name="([^"]+)"([^>]*)>([^<]*)<')


def scan_geotiff(file: RadarFile, options: ReadOptions) -> list[Source]:
    """One band, described by its own tags, or else by the file's name."""
    rasterio = import_extra("rasterio", "geotiff", file.name)

    def open_image() -> Any:
        with warnings.catch_warnings(action="ignore"):  # of no georeference, which is refused below
            return rasterio.open(file.target(), driver="GTiff")

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        spans = [span.indices(size)[:2] for span, size in zip(region, grid.shape, strict=True)]
        window = rasterio.windows.Window.from_slices(*spans)
        with open_image() as image:
            codes = image.read([band + 1], window=window)
            if rasterio.enums.MaskFlags.per_dataset not in image.mask_flag_enums[band]:
                return codes
            return np.where(image.read_masks([band + 1], window=window), codes, np.nan)

    with open_image() as image:
        refuse_forecast(file.name, image.tags())
        grid, band = _grid(file.name, image), _choose_band(file.name, image, options)
        tags = _tags(image, band)
        units, encoding = _units(file.name, image, band, tags), _encoding(image, band, tags)
    end = _time(file.name, tags)
    start = None
    if tags.get("accumulation time"):
        in_minutes = tags.get("accumulation time unit", "h").startswith("m")
        start = end - timedelta(
            minutes=float(tags["accumulation time"]) * (1 if in_minutes else 60)
        )
    about = {"encoding": encoding, "format": "GeoTIFF", **one_frame(end, start)}
    return [Source(file.name, grid=grid, units=units, read=read, **about)]


def _grid(name: str, image: Any) -> Grid:
    place = image.transform
    if place.b or place.d or place.is_identity:
        raise InputError(f"{name}: expected values on a georeferenced, unrotated grid")
    proj = image.crs.to_wkt() if image.crs else ""
    return Grid.from_corner(place.c, place.f, (-place.e, place.a), image.shape, proj)


def _choose_band(name: str, image: Any, options: ReadOptions) -> int:
    colours = [colour.name for colour in image.colorinterp]
    if "red" in colours and options.level is None:
        raise InputError(f"{name}: is a colour picture, not a band of radar values")
    labels = [text or f"band {number}" for number, text in enumerate(image.descriptions, 1)]
    # OPERA's second band is quality.
    is_first = image.nodata == OPERA_NO_DATA or colours[1:] == ["alpha"]
    return options.choose_level(name, labels, default=0 if is_first else None)


def _tags(image: Any, band: int) -> dict[str, str]:
    """The tags by lower-case name, with those that FMI nests as XML, and their units."""
    tags = {name.lower(): text for name, text in (image.tags() | image.tags(band + 1)).items()}
    for name, attributes, text in _ITEM.findall(tags.get("gdal_metadata", "")):
        tags[name.lower()] = text
        if unit := re.search('unit="([^"]*)"', attributes):
            tags[f"{name.lower()} unit"] = unit[1]
    return tags


def _units(name: str, image: Any, band: int, tags: dict[str, str]) -> str | None:
    def look_up(text: str, table: dict[str, str]) -> str | None:
        return next(filter(None, map(table.get, re.findall("[a-z]+", text.lower()))), None)

    stated = (tags.get(key) for key in ("quantity unit", "units", "unit"))
    described = (
        tags.get("quantity"),
        image.descriptions[band],
        tags.get("tifftag_imagedescription"),
    )
    stem = PurePath(name).name
    return (
        image.units[band]
        or next(filter(None, stated), None)
        or look_up(" ".join(filter(None, described)), UNITS_BY_QUANTITY)
        or look_up(stem, UNITS_BY_WORD | ({"rate": "mm/h"} if stem.startswith("OPERA@") else {}))
    )


def _encoding(image: Any, band: int, tags: dict[str, str]) -> Encoding:
    def numbers(*keys: str) -> list[float]:
        return [float(tags[key]) for key in keys if key in tags]

    gain, offset, nodata = image.scales[band], image.offsets[band], image.nodatavals[band]
    if (gain, offset) == (1, 0):
        gain = (*numbers("gain", "scale_factor"), 1)[0]
        offset = (*numbers("offset", "add_offset"), 0)[0]
    no_echo, no_coverage = numbers("undetect"), numbers("nodata")
    no_coverage += [] if nodata is None or nodata in no_echo else [nodata]
    if nodata == OPERA_NO_DATA:
        no_echo += OPERA_NO_ECHO
    elif not no_echo and not image.dtypes[band].startswith("u"):
        no_echo, no_coverage = [DPC_NO_ECHO], [*no_coverage, DPC_NO_DATA]
    return Encoding(gain, offset, tuple(no_echo), tuple(set(no_coverage)))


def _time(name: str, tags: dict[str, str]) -> datetime:
    stamp = tags.get("observation time")
    # To all but FMI's Rack, TIFF's own time is when the file was written.
    if not stamp and tags.get("tifftag_software", "").startswith("Rack"):
        stamp = tags.get("tifftag_datetime")
    if not stamp:
        return datetime.fromisoformat(str(require_time_in_name(name)))
    return datetime.strptime(re.sub(r"\D", "", stamp).ljust(14, "0"), "%Y%m%d%H%M%S")

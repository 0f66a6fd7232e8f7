"""GRIB2 fields on a latitude-longitude grid, as NOAA's MRMS gives them."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.extras import import_extra
from prediff.geometry.grid import Grid, Region
from prediff.geometry.projections import continuous_longitudes
from prediff.io.readers.containers import RadarFile
from prediff.io.readers.source import Encoding, NotObserved, ReadOptions, Source, one_frame

MRMS = 209  # the discipline of its local table
_COLUMNS_FIRST, _ALTERNATING = 0x20, 0x10  # scanning modes that gribberish leaves undone


@dataclass(frozen=True)
class Product:
    """A parameter's name and units, and the minutes over which an amount fell if it is fixed."""

    name: str
    units: str | None = None
    minutes: int = 0


def _totals(name: str, first: int) -> dict[tuple[int, int, int], Product]:
    periods = enumerate((1, 3, 6, 12, 24, 48, 72), first)
    return {(MRMS, 6, n): Product(name.format(hours), "mm", 60 * hours) for n, hours in periods}


# By discipline, category and number. gribberish lacks several, and has the units of some wrong.
PRODUCTS = {
    **{(0, 1, n): Product("precipitation rate", "kg m-2 s-1") for n in (7, 52, 65)},
    (0, 1, 8): Product("total precipitation", "kg m-2"),
    **{(0, 15, n): Product("reflectivity", "dBZ") for n in (1, 15)},
    **{(0, 16, n): Product("reflectivity", "dBZ") for n in (4, 5, 195, 196)},
    (MRMS, 6, 1): Product("PrecipRate", "mm/h"),
    **_totals("RadarOnly_QPE_{:02}H", 2),
    **_totals("GaugeCorr_QPE_{:02}H", 9),
    **_totals("GaugeOnly_QPE_{:02}H", 16),
    **_totals("MountainMapper_QPE_{:02}H", 23),
    **_totals("MultiSensor_QPE_{:02}H_Pass1", 30),
    **_totals("MultiSensor_QPE_{:02}H_Pass2", 37),
    (MRMS, 6, 45): Product("RadarOnly_QPE_15M", "mm", 15),
    **{(MRMS, 3, n): Product(f"Reflectivity_{5 * (52 - n)}C", "dBZ") for n in range(52, 57)},
    (MRMS, 3, 57): Product("ReflectivityAtLowestAltitude", "dBZ"),
    (MRMS, 3, 58): Product("MergedReflectivityAtLowestAltitude", "dBZ"),
    (MRMS, 8, 8): Product("SeamlessHSR", "dBZ"),
    (MRMS, 9, 0): Product("MergedReflectivityQC", "dBZ"),
    (MRMS, 10, 0): Product("MergedReflectivityQCComposite", "dBZ"),
    (MRMS, 10, 2): Product("LowLevelCompositeReflectivity", "dBZ"),
    (MRMS, 10, 4): Product("LayerCompositeReflectivity_Low", "dBZ"),
    (MRMS, 11, 0): Product("MergedBaseReflectivityQC", "dBZ"),
    (MRMS, 11, 1): Product("MergedReflectivityComposite", "dBZ"),
    (MRMS, 11, 2): Product("MergedReflectivityQComposite", "dBZ"),
    (MRMS, 11, 3): Product("MergedBaseReflectivity", "dBZ"),
}


def scan_grib(file: RadarFile, options: ReadOptions) -> list[Source]:
    """A source for each observed message of rain."""
    import_extra("gribberish", "grib", file.name)
    content = file.content()
    found = [_scan_message(file, content[span], span, options) for span in _messages(content)]
    sources = [source for source in found if source]
    if not sources:
        raise NotObserved(f"{file.name}: is a forecast, not an observation")
    return [source for source in sources if source.units] or sources


def _messages(content: bytes) -> Iterator[slice]:
    # Checked here because gribberish reports a broken message by a panic, which it prints.
    start = 0
    while start >= 0:
        if content[start + 7] != 2:
            raise ValueError(f"GRIB edition {content[start + 7]}, not 2")
        stop = start + int.from_bytes(content[start + 8 : start + 16])
        if stop <= start or content[stop - 4 : stop] != b"7777":
            raise EOFError("a GRIB2 message is cut short")
        yield slice(start, stop)
        start = content.find(b"GRIB", stop)


def _section_starts(message: bytes) -> dict[int, int]:
    starts, position = {}, 16
    while 7 not in starts:
        starts[message[position + 4]] = position
        position += max(int.from_bytes(message[position : position + 4]), 1)
    return starts


def _check_png(data: bytes) -> None:
    """MRMS packs its values as PNG, whose checksums show damage before gribberish panics."""
    from PIL.PngImagePlugin import PngImageFile

    try:
        if data.startswith(b"\x89PNG"):
            PngImageFile(io.BytesIO(data)).verify()
    except SyntaxError as error:
        raise ValueError(str(error)) from error


def _scan_message(
    file: RadarFile, message: bytes, span: slice, options: ReadOptions
) -> Source | None:
    import gribberish

    starts = _section_starts(message)
    grid_section, parameter = message[starts[3] : starts[4]], starts[4] + 9
    if grid_section[12:14] != b"\0\0":
        raise InputError(f"{file.name}: only GRIB2 on a regular latitude-longitude grid is read")
    _check_png(message[starts[7] + 5 : -4])
    key = (message[6], message[parameter], message[parameter + 1])
    product = PRODUCTS.get(key, Product("parameter {}.{}.{}".format(*key)))
    # gribberish describes only parameters that it knows, so it is shown the message as a rate.
    disguised = bytearray(message)
    disguised[6], disguised[parameter : parameter + 2] = 0, (1, 7)
    about = gribberish.parse_grib_message_metadata(bytes(disguised), 0)
    if about.forecast_date > about.reference_date:
        return None
    (rows, columns), mode = about.grid_shape, grid_section[71]

    def read(_: Sequence[int], region: Region) -> np.ndarray:
        try:
            values = gribberish.parse_grib_array(file.content()[span], 0)
        except BaseException as error:
            if type(error).__name__ == "PanicException":  # It has no importable name.
                raise ValueError(str(error)) from error
            raise
        lines = values.reshape((columns, rows) if mode & _COLUMNS_FIRST else (rows, columns))
        if mode & _ALTERNATING:
            lines[1::2] = lines[1::2, ::-1].copy()
        return (lines.T if mode & _COLUMNS_FIRST else lines)[region][None]

    start, end = (
        time and time.replace(tzinfo=None)
        for time in (about.forecast_date, about.forecast_date_end)
    )
    if not end:
        start, end = start - timedelta(minutes=product.minutes), start
    latitudes, longitudes = about.latlng()
    units, encoding = product.units or options.units, Encoding()
    if key[0] == MRMS:
        is_dbz = (units or "").lower() == "dbz"
        encoding = Encoding(1, 0, (-99,), (-999,)) if is_dbz else Encoding(1, 0, (), (-3, -1))
    return Source(
        file.name,
        **one_frame(end, start),
        grid=Grid(
            xr.Variable("y", latitudes, {"units": "degrees_north"}),
            xr.Variable("x", continuous_longitudes(longitudes), {"units": "degrees_east"}),
        ),
        units=units,
        read=read,
        encoding=encoding,
        format=f"GRIB2, {product.name}",
    )

"""Tiny ODIM, KNMI, RADOLAN, GRIB2 and GeoTIFF files, built to the producers' layouts."""

import struct

import h5py
import numpy as np
import pyproj
import pytest

from prediff import InputError, open_radar
from prediff.geometry.grid import Grid

AT_30_DBZ = (1000 / 200) ** (1 / 1.6)
LAEA = "+proj=laea +lat_0=55 +lon_0=10 +ellps=WGS84"


def write_hdf5(path, images, **groups):
    """Groups are named with __ for /."""
    with h5py.File(path, "w") as file:
        for name, image in images.items():
            file[name] = image
        for name, attrs in groups.items():
            file.require_group(name.replace("__", "/")).attrs.update(attrs)
    return path


def corners(names=("UL", "LR"), inset=0):
    """Those of 20 by 30 pixels of 1 km, whose upper left corner is the projection's origin."""
    x, y = {"L": inset, "R": 30e3 - inset}, {"U": -inset, "L": inset - 20e3}
    places = {name: pyproj.Proj(LAEA)(x[name[1]], y[name[0]], inverse=True) for name in names}
    return {f"{n}_{a}": v for n in names for a, v in zip(("lon", "lat"), places[n], strict=True)}


def odim(path, image=None, where=None, what=None, **groups):
    return write_hdf5(
        path,
        {"dataset1/data1/data": np.full((20, 30), 2.0) if image is None else image},
        what={"object": "COMP", "date": "20240501", "time": "120000", "quantity": "RATE"}
        | (what or {}),
        where={"projdef": LAEA} | (where or corners()),
        **groups,
    )


@pytest.mark.parametrize(
    "where",
    [
        corners() | {"xscale": 1000.0, "yscale": 1000.0},
        corners(["LL", "UR"]),
        corners(["LL"]) | {"xscale": 1000.0, "yscale": 1000.0},
        corners() | {"xscale": 1.0, "yscale": 1.0},
        corners(inset=500) | {"xscale": 1000.0, "yscale": 1000.0},
        corners() | {"xscale": 1000.0, "yscale": 1000.0, "projdef": LAEA + " +units=km"},
    ],
)
def test_odim_grids_in_their_national_variants(tmp_path, where):
    radar = open_radar(odim(tmp_path / "composite-hd5", where=where))
    assert (radar == 2).all()
    np.testing.assert_allclose(radar.x, 500 + 1000 * np.arange(30), atol=1)
    np.testing.assert_allclose(radar.y, -500 - 1000 * np.arange(20), atol=1)


def test_odim_corners_that_contradict_the_scale_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.h5: its corners span 20 by 30 km.*40 by 60"):
        open_radar(odim(tmp_path / "a.h5", where=corners() | {"xscale": 2e3, "yscale": 2e3}))


def test_odim_in_degrees_takes_its_pixels_from_the_corners(tmp_path):
    where = {"projdef": "+proj=longlat +ellps=WGS84", "xscale": 1e3, "yscale": 1e3}
    where |= {"LL_lon": 179.9, "LL_lat": 0.0, "UR_lon": -179.8, "UR_lat": 0.2}
    np.testing.assert_allclose(open_radar(odim(tmp_path / "a.h5", where=where)).x[-1], 180.195)


def test_an_odim_amount_ends_its_period_and_a_simulated_one_is_passed_over(tmp_path):
    for end, simulated in (("121000", "False"), ("122000", "True")):
        span = {"startdate": "20240501", "starttime": "120000", "enddate": "20240501"}
        what = {"quantity": "ACRR", "endtime": end} | span
        odim(tmp_path / end, what=what, dataset1__how={"simulated": simulated})
    (frame,) = open_radar(tmp_path)
    assert (frame.time, float(frame.mean())) == (np.datetime64("2024-05-01T12:10"), 12)


def test_odim_with_the_quantity_in_product(tmp_path):
    what = {"product": "DBZH", "gain": 0.5, "offset": -32.0, "nodata": 255.0, "undetect": 0.0}
    path = odim(tmp_path / "a.h5", np.resize(np.uint8([0, 124, 255]), (20, 30)), what=what)
    with h5py.File(path, "a") as file:
        del file["what"].attrs["quantity"]
    np.testing.assert_allclose(open_radar(path)[0, 0, :3], [0, AT_30_DBZ, np.nan], rtol=1e-5)


@pytest.mark.parametrize("earth", ["+a=6378.137 +b=6356.752", "+a=6378137 +b=6356752 +units=km"])
def test_knmi_lies_in_the_netherlands_however_it_spells_km(tmp_path, earth):
    path = write_hdf5(
        tmp_path / "a.h5",
        {
            "image1/image_data": np.uint16([[0, 50], [65535, 1]]),
            "image2/image_data": np.ones((2, 2)),
        },
        image1={"image_geo_parameter": "ACCUMULATED_PRECIPITATION_[MM]"},
        image2={"image_geo_parameter": "QUALITY_[-]"},
        image1__calibration={
            "calibration_formulas": "GEO=0.01*PV+0.0",
            "calibration_missing_data": [65535],
            "calibration_out_of_image": [65535],
        },
        overview={
            "product_datetime_start": "26-AUG-2010;03:20:00.000",
            "product_datetime_end": "26-AUG-2010;03:25:00.000",
        },
        geographic={"geo_pixel_size_x": 1.0, "geo_pixel_size_y": -1.0}
        | {"geo_column_offset": 0.0, "geo_row_offset": 3650.0},
        geographic__map_projection={
            "projection_proj4_params": f"+proj=stere +lat_0=90 +lon_0=0 +lat_ts=60 {earth}"
        },
    )
    (frame,) = open_radar(path)
    np.testing.assert_allclose(frame, [[0, 6], [np.nan, 0.12]], rtol=1e-6)
    corner = Grid.of(frame).to_lonlat(frame.x[0] - 500, frame.y[0] + 500)
    np.testing.assert_allclose(corner, (0, 55.974), atol=1e-3)


def test_radolan_flags_rows_and_forecasts(tmp_path):
    pytest.importorskip("wradlib")
    codes = np.zeros((900, 900), "<u2")
    codes[0, :4] = 50, 0x2000 | 2500, 0x8000 | 2490, 0x1000 | 25
    for lead in (0, 5):
        header = f"RV081330100000523BY{{:7}}VS 3SW   2.21.0PR E-02INT   5GP 900x 900VV{lead:4}"
        header += "MS  5<boo>\x03"
        header = header.format(len(header.format(0)) + codes.nbytes)
        (tmp_path / f"RV2305081330_{lead:03}").write_bytes(
            header.encode() + (codes << lead).tobytes()
        )
    (frame,) = open_radar(tmp_path)
    assert frame.time == np.datetime64("2023-05-08T13:30")
    np.testing.assert_allclose(frame[-1, :5], [6, np.nan, np.nan, 3, 0], rtol=1e-6)
    corner = Grid.of(frame).to_lonlat(frame.x[0] - 500, frame.y[-1] - 500)
    np.testing.assert_allclose(corner, (3.5889, 46.9526), atol=1e-3)  # from DWD's description


def grib(values, parameter=(209, 6, 1), mode=0, west=10.0, lead=0, minute=4):
    """Whole numbers on 2 by 3 points from 50 N, in the order of `mode`; NaN is left out."""

    def section(number, content):
        return struct.pack(">IB", len(content) + 5, number) + content

    values = np.array(values, float)
    values = values[:: -1 if mode & 0x40 else 1, :: -1 if mode & 0x80 else 1]
    lines = (values.T if mode & 0x20 else values).copy()
    if mode & 0x10:
        lines[1::2] = lines[1::2, ::-1].copy()
    lats = [50_000_000, 49_900_000][:: -1 if mode & 0x40 else 1]
    lons = [round(1e6 * (lon % 360)) for lon in (west, west + 0.2)][:: -1 if mode & 0x80 else 1]
    present, least = np.isfinite(lines).ravel(), np.nanmin(lines)
    place = (3, 2, 0, 0, lats[0], lons[0], 48, lats[1], lons[1], 100_000, 100_000, mode)
    body = b"".join(
        [
            section(
                1, struct.pack(">HHBBBHBBBBBBB", 161, 0, 2, 1, 3, 2020, 1, 2, 3, minute, 0, 2, 7)
            ),
            section(3, struct.pack(">BIBBHB15xIIIIIIBIIIIB", 0, 6, 0, 0, 0, 6, *place)),
            section(4, struct.pack(">4xBBBxxxxxxIB5xB5x", *parameter[1:], 8, lead, 102, 255)),
            section(5, struct.pack(">IHfHHBB", present.sum(), 0, least, 0, 0, 16, 0)),
            section(6, b"\0" + np.packbits(present).tobytes()),
            section(7, (lines.ravel()[present] - least).astype(">u2").tobytes()),
            b"7777",
        ]
    )
    return b"GRIB\0\0" + struct.pack(">BBQ", parameter[0], 2, 16 + len(body)) + body


@pytest.fixture
def open_grib(tmp_path):
    pytest.importorskip("gribberish")

    def open_grib(content):
        (tmp_path / "a.grib2").write_bytes(content)
        return open_radar(tmp_path)

    return open_grib


@pytest.mark.parametrize("mode", [0, 0x10, 0x20, 0x30, 0x40, 0x60, 0x80, 0xC0])
@pytest.mark.parametrize("west", [10, -0.1])
def test_grib_scanning_modes_and_bitmaps(open_grib, mode, west):
    values = [[0, 1, 2], [3, np.nan, 5]]
    (frame,) = open_grib(grib(values, mode=mode, west=west))
    frame = frame[Grid.of(frame).north_up]
    np.testing.assert_array_equal(frame, values)
    np.testing.assert_allclose(frame.x, west + np.array([0, 0.1, 0.2]), atol=1e-6)
    np.testing.assert_allclose(frame.y, [50, 49.9])


@pytest.mark.parametrize(
    ("parameter", "values", "expected"),
    [
        ((209, 8, 8), [-99, 30, -999], [0, AT_30_DBZ, np.nan]),  # SeamlessHSR
        ((209, 8, 8), [-3, -3, -3], [AT_30_DBZ * 10 ** (-33 / 16)] * 3),
        ((209, 6, 45), [0, 2, -3], [0, 8, np.nan]),  # 15 minutes
        ((209, 6, 38), [0, 6, -1], [0, 2, np.nan]),  # 3 hours
    ],
)
def test_mrms_products_have_their_own_units_periods_and_codes(
    open_grib, parameter, values, expected
):
    radar = open_grib(grib([values] * 2, parameter))
    np.testing.assert_allclose(radar[0, 0], expected, rtol=1e-5)
    assert radar.time[0] == np.datetime64("2020-01-02T03:04")


def test_grib_messages_are_frames_unless_they_are_forecasts_or_not_rain(open_grib):
    ones, hail = np.ones((2, 3)), (209, 3, 28)
    messages = [grib(ones), grib(2 * ones, minute=6), grib(ones, lead=30), grib(ones, hail)]
    np.testing.assert_array_equal(open_grib(b"".join(messages)), [ones, 2 * ones])
    with pytest.raises(InputError, match="--units"):
        open_grib(messages[-1])


FMI_TAG = (
    '<GDALMetadata><Item name="Observation time" format="YYYYMMDDhhmm">202401011200</Item>'
    '<Item name="Quantity" unit="dBZ">Corrected reflectivity</Item><Item name="Gain">0.5</Item>'
    '<Item name="Offset">-32</Item><Item name="Nodata">255</Item><Item name="Undetect">1</Item>'
    "</GDALMetadata>"
)


@pytest.mark.parametrize(
    ("name", "codes", "nodata", "tags", "options"),
    [
        ("a.tif", np.uint8([[1, 124, 255]]), None, {"GDAL_METADATA": FMI_TAG}, {}),
        ("OPERA@20240101T1200@0@DBZH.tiff", [[np.nan, 30, -9999000], [1, 1, 1]], -9999000, {}, {}),
        ("VMI_202401011200.tif", [[-9998, 30, -9999]], None, {}, {}),
        (
            "202401011200.tif",
            np.uint8([[0, 0, 0], [7, 62, 255]]),
            255,
            {},
            {"units": "dBZ", "offset": -32, "no_echo": 7, "level": 1},
        ),
    ],
)
def test_geotiff_is_described_by_tags_name_or_options(tmp_path, name, codes, nodata, tags, options):
    rasterio = pytest.importorskip("rasterio")
    bands = (codes if isinstance(codes, np.ndarray) else np.float32(codes))[:, None].repeat(2, 1)
    place = {"crs": "EPSG:3067", "transform": rasterio.Affine(1e3, 0, 4e5, 0, -1e3, 7e6)}
    layout = {"width": 3, "height": 2, "count": len(bands), "dtype": bands.dtype, "nodata": nodata}
    with rasterio.open(tmp_path / name, "w", "GTiff", **layout, **place) as image:
        image.write(bands)
        image.update_tags(**tags)
    (frame,) = open_radar(tmp_path, **options)
    np.testing.assert_allclose(frame[0], [0, AT_30_DBZ, np.nan], rtol=1e-5)
    assert (frame.time, frame.x[0]) == (np.datetime64("2024-01-01T12:00"), 400_500)

"""Producers' own files, against values that wradlib, ecCodes, netCDF4 and Pillow gave."""

import netCDF4
import numpy as np
import pyproj
import pytest

import prediff
from prediff import InputError, open_radar
from prediff.geometry.grid import Grid
from prediff.nowcast.reading import read_input

NEEDS = {"radolan": "wradlib", "tiff": "rasterio", "cog": "rasterio", "mrms": "gribberish"}
# The last frame's maximum and mean in mm/h and its missing share; where the maximum lies.
CHECK_VALUES = {
    "formats/dwd-odim-rs": (6.308, 0.004182, 0.4696, None),
    "formats/dwd-odim-rv": (22.18, 0.0419, 0.4712, (7.943, 48.715)),
    "formats/dwd-odim-rv/composite_rv_20250923_0855.tar": (22.18, 0.0419, 0.4712, None),
    "formats/dwd-odim-ry": (177.5, 0.4137, 0.4751, (14.910, 52.976)),
    "formats/dwd-radolan-ry": (15, 0.0003636, 0.2202, (11.213, 49.026)),
    "formats/dwd-radolan-yw": (112.9, 0.3638, 0.3845, (12.990, 48.966)),
    "formats/dwd-radolan-rx": (123.9, 0.6975, 0.2180, (7.073, 47.670)),
    "formats/dwd-radolan-rv": (120.1, 0.09712, 0.4720, (8.196, 47.158)),
    "formats/rmi-odim-comp": (23.02, 1.939, 0.2742, (4.994, 52.461)),
    "formats/meteoswiss-odim": (2.4, 0.02633, 0.2312, (8.438, 46.620)),
    "formats/fmi-geotiff": (39.18, 0.2365, 0, (22.573, 59.544)),
    "formats/fmi-geotiff-rack": (205, 0.2884, 0, (24.632, 59.742)),
    "formats/smhi-odim/comp4ctfilter.h5": (5.151, 0.02377, 0.3730, (18.860, 56.979)),
    "formats/cpol-netcdf": (25.73, 0.1705, 0.2288, (130.447, -11.731)),
    "formats/mrms-reflectivity": (80.46, 1.466, 0, (-90.335, 33.335)),
    "formats-made/knmi-units-km": (10.68, None, None, (4.856, 51.810)),
    "formats-made/mrms-qpe-01h": (148.8, 2.572, None, None),
    "formats-made/mrms-thredds-netcdf": (29.38, 1.184, 0, None),
    "formats-made/opera-cog": (0.9292, 0.147, 0.3618, None),
    "formats-made/opera-cog-one-band": (0.9292, 0.147, 0.3618, None),
    "formats-made/dmi-odim": (165.2, 1.102, 0.0625, None),
    "formats-made/dwd-rv-forecast-frames": (22.18, 0.0419, 0.4712, None),
    "formats-made/cf-valid-range": (200, 1.908, 0.0061, None),
    "formats-made/cf-2d-latlon": (None, 1.035, 0, None),
}


@pytest.fixture
def read(real_data):
    def read(name, **options):
        for word, module in NEEDS.items():
            if word in name:
                pytest.importorskip(module)
        return open_radar(real_data / name, **options)

    return read


@pytest.mark.parametrize("name", CHECK_VALUES)
def test_the_last_frame_has_its_check_values(read, name):
    peak, mean, missing, place = CHECK_VALUES[name]
    (frame,) = read(name, last=1)
    assert peak is None or np.nanmax(frame) == pytest.approx(peak, rel=1e-3)
    assert mean is None or np.nanmean(frame) == pytest.approx(mean, rel=1e-3)
    assert missing is None or np.isnan(frame.values).mean() == pytest.approx(missing, abs=1e-4)
    if place:
        wettest = frame[frame.argmax(...)]
        found = Grid.of(frame).to_lonlat(wettest.x, wettest.y)
        np.testing.assert_allclose(found, place, atol=0.003)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("formats/dwd-odim-rv", ["2025-09-23T08:55"]),
        ("formats-made/dwd-rv-forecast-frames", ["2025-09-23T08:55"]),
        ("formats/dwd-radolan-rv", ["2023-05-08T13:30"]),
        ("formats/fmi-geotiff-rack", ["2020-07-24T12:00"]),
        ("formats/dwd-radolan-ry", ["2020-01-01T15:00", "2020-01-01T15:05"]),
    ],
)
def test_only_observed_times_are_read(read, name, times):
    np.testing.assert_array_equal(read(name).time, np.array(times, "datetime64[s]"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("formats-made/knmi-several-images", {}, "several images"),
        ("formats/dwd-odim-rv/composite_rv_20250923_0855_050-hd5", {}, "a forecast"),
        ("formats-made/negative-dry-code", {}, "--no-echo"),
        ("formats-made/negative-dry-code", {"last": 1}, "--no-echo"),
        ("formats-made/pyart-grid", {}, r"--level: 0 \(z 500"),
        ("formats-made/pyart-grid", {"level": 1}, "--no-echo nan"),
        ("formats-made/mrms-qpe-01h", {}, "totals over 60 min overlap"),
    ],
)
def test_what_is_ambiguous_or_no_observation_is_refused(read, name, options, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_input(read(name, **options), 4)


def test_the_options_that_refusals_name_give_the_rain(read):
    dry_code = read("formats-made/negative-dry-code", no_echo=-99)
    assert float(dry_code[-1].mean(skipna=False)) == pytest.approx(1.035, rel=1e-3)
    masked = read("formats-made/pyart-grid", level=1, no_echo=np.nan)
    np.testing.assert_allclose(masked, dry_code[:2], rtol=1e-4)


def test_wandering_stamps_keep_all_frames(read):
    inputs = read_input(read("formats-made/stamps-jitter", at="2024-01-01T12:06"), 4)
    assert (inputs.step_minutes, inputs.missing_times) == (2, [])


def test_mercator_pixels_are_measured_on_the_ground(read):
    grid = Grid.of(read("formats-made/mercator-radius"))
    assert grid.pixel_km == pytest.approx(0.91, abs=0.005)


def test_corners_decide_where_the_scale_is_a_pixel_off(read):
    grid = Grid.of(read("formats/smhi-odim/composite_swe_gmap.h5"))
    x, y = (1.5 * axis.values[-1] - 0.5 * axis.values[-2] for axis in (grid.x, grid.y))
    np.testing.assert_allclose(grid.to_lonlat(x, y), (32.7499, 35.5989), atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "formats-made/knmi-units-km",
        "formats/dwd-radolan-rx",
        "formats/fmi-geotiff",
        "formats/meteoswiss-odim",
        "formats/rmi-odim-comp",
        "formats/cpol-netcdf",
        "formats/mrms-reflectivity",
    ],
)
def test_forecasts_lie_right_in_gdal_and_pass_the_cf_checker(read, name, tmp_path):
    rasterio = pytest.importorskip("rasterio")
    checks = pytest.importorskip("compliance_checker.cf.cf_1_9")
    (frame,) = read(name, last=1)
    row, column = (int(index) for index in frame.argmax(...).values())
    crop = frame[row - 6 : row + 9, column - 8 : column + 5].drop_vars("time")
    radar = crop.expand_dims(time=np.array(["2020-01-01T00:00", "2020-01-01T00:05"], "M8[s]"))
    prediff.load_forecaster("persistence").stream(radar, lead=5).save(tmp_path / "f.nc")

    with rasterio.open(f"netcdf:{tmp_path / 'f.nc'}:precip_intensity") as image:
        rain = image.read(1, masked=True)
        to_lonlat = pyproj.Transformer.from_crs(image.crs.to_wkt(), "OGC:CRS84", always_xy=True)
        found = to_lonlat.transform(*image.xy(*np.unravel_index(rain.argmax(), rain.shape)))
    np.testing.assert_allclose(found, CHECK_VALUES[name][3], atol=0.003)
    with netCDF4.Dataset(tmp_path / "f.nc") as file:
        checker = checks.CF1_9Check()
        checker.setup(file)
        results = checker.check_grid_mapping(file).values()
    assert results
    assert [message for result in results for message in result.msgs] == []


def test_a_garbled_mrms_file_gives_one_message(read, real_data, tmp_path, capfd):
    content = bytearray(next((real_data / "formats/mrms-reflectivity").iterdir()).read_bytes())
    content[5000:5040] = bytes(40)
    (tmp_path / "mrms.grib2").write_bytes(content)
    with pytest.raises(InputError, match=r"mrms\.grib2: damaged"):
        read(str(tmp_path / "mrms.grib2"))
    assert not capfd.readouterr().err

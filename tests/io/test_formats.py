import sys

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import prediff
from prediff import InputError, open_radar
from prediff.geometry.grid import Grid
from prediff.io import readers


def test_an_mlcast_archive_with_a_gap_reads_by_standard_name(storm, tmp_path):
    pytest.importorskip("zarr")
    amount = (storm / 6).assign_attrs(standard_name="rainfall_amount", units="kg m-2")
    longer = xr.concat(
        [amount[:1].assign_coords(time=storm.time[:1] - np.timedelta64(3, "h")), amount], "time"
    )
    archive = xr.Dataset(
        {"RR": longer, "error": longer.drop_attrs(deep=False).assign_attrs(units="mm")}
    )
    archive.assign_coords(lat=(("y", "x"), np.ones((64, 80)))).to_zarr(
        tmp_path / "a.zarr", consolidated=False
    )
    for path in (tmp_path, tmp_path / "a.zarr"):
        xr.testing.assert_allclose(open_radar(path)[1:], storm)


def test_a_bare_array_takes_its_meaning_from_options(storm, tmp_path):
    path = tmp_path / "rain_200001011200.npy"
    np.save(path, storm.values / 6)
    xr.testing.assert_allclose(open_radar(path, units="mm", step=10), storm)
    with pytest.raises(InputError, match="--step"):
        open_radar(path, units="mm")
    with pytest.raises(InputError, match="--units"):
        open_radar(path, step=10)
    np.save(path, np.array([{}]))
    with pytest.raises(InputError, match=r"rain_.*npy"):
        open_radar(path, units="mm", step=10)


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gribberish", None)
    (tmp_path / "a.grib2").write_bytes(b"GRIB" + bytes(20))
    with pytest.raises(
        InputError, match=r"a\.grib2: needs the extra 'grib'.*pip install gribberish"
    ):
        open_radar(tmp_path)


@pytest.mark.parametrize("name_shift_hours", [0, 2])
def test_of_many_files_only_a_few_are_opened(tmp_path, monkeypatch, name_shift_hours):
    radar = prediff.simulate_storm(shape=(8, 8), frames=80, wet_share=0.9)
    for frame in radar:
        stamp = str(frame.time.values + np.timedelta64(name_shift_hours, "h"))[:16].replace(":", "")
        frame.to_netcdf(tmp_path / f"radar_{stamp}.nc")
    prediff.load_forecaster("persistence").stream(radar).save(tmp_path / "forecast.nc")
    opened, scan = [], readers.scan_file
    monkeypatch.setattr(
        readers, "scan_file", lambda file, *rest: opened.append(file) or scan(file, *rest)
    )
    xr.testing.assert_equal(open_radar(tmp_path, last=5), radar[-5:])
    assert len(opened) <= 8
    xr.testing.assert_equal(open_radar(tmp_path, last=5, at=radar.time.values[30]), radar[26:31])
    assert len(opened) <= 8 + 15


def test_real_grib(real_data, tmp_path):
    pytest.importorskip("gribberish")
    zipped, plain = sorted((real_data / "formats/mrms").iterdir())
    radar = open_radar(plain)
    assert (radar.shape, radar.attrs["invalid_pixels"]) == ((1, 3500, 7000), 0)
    assert (float(radar.min()), float(radar.max())) == (0, pytest.approx(148.8))
    assert radar[0, 0, 0].isnull()
    assert Grid.of(radar).pixel_km == pytest.approx(0.99, abs=0.01)
    assert open_radar(zipped).time[0] == np.datetime64("2025-06-01T00:58")
    for source in (zipped, plain):
        (tmp_path / source.name).write_bytes(source.read_bytes()[:50_000])
        with pytest.raises(InputError, match=source.name):
            open_radar(tmp_path / source.name)


def test_real_geotiff(real_data):
    rasterio = pytest.importorskip("rasterio")
    (path,) = (real_data / "formats/geotiff").iterdir()
    with rasterio.open(path) as image:
        codes, centre = image.read(1), image.xy(0, 0)
    (frame,) = open_radar(path)
    np.testing.assert_array_equal(frame.isnull(), codes == -9999)
    np.testing.assert_array_equal(frame == 0, codes == -9998)
    assert float(frame.max()) == pytest.approx((10**3.65 / 200) ** (1 / 1.6), rel=1e-5)
    assert (frame.time, frame.x[0], frame.y[0]) == (
        np.datetime64("2025-03-27T20:50"),
        *map(pytest.approx, centre),
    )


@pytest.mark.parametrize(
    ("folder", "needs", "start", "step"),
    [
        ("bom", "xarray", "2020-10-31T07:30", 10),
        ("knmi-reflectivity", "h5py", "2021-01-07T20:10", 5),
        ("fmi-pgm", "pysteps", "2016-09-28T15:00", 5),
        ("meteoswiss-gif", "pysteps", "2017-01-31T10:00", 5),
        ("odim-opera-2018", "h5py", "2018-08-24T18:45", 15),
    ],
)
def test_real_folders_are_forecast(real_data, model, folder, needs, start, step):
    pytest.importorskip(needs)
    radar = open_radar(real_data / "formats" / folder)
    first = model.forecast(radar, members=1, lead=step).isel(realization=0, time=0)
    assert first["time"] == np.datetime64(start) + np.timedelta64(step, "m")
    np.testing.assert_array_equal(first["precip_intensity"].isnull(), radar[-1].isnull())
    assert float(first["precip_intensity"].mean() / radar[-1].mean()) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("folder", ["odim-opera-2018", "odim-cirrus"])
def test_odim_corners_are_the_outer_corners_of_the_corner_pixels(real_data, folder):
    radar = open_radar(real_data / "formats" / folder, last=1)
    half = float(radar.x[1] - radar.x[0]) / 2
    projection = pyproj.Proj(pyproj.CRS.from_cf(radar["crs"].attrs))
    corner = projection(float(radar.x[-1]) + half, float(radar.y[-1]) - half, inverse=True)
    np.testing.assert_allclose(corner, (29.42104, 31.98765), atol=1e-4)


FROM_RATE = {
    "mm/h": lambda rate, hours: rate,
    "mm": lambda rate, hours: rate * hours,
    "m s-1": lambda rate, hours: rate / 3.6e6,
    "dBZ": lambda rate, hours: 10 * np.log10(np.maximum(200 * rate**1.6, 10**-3.2)),
}
INPUTS = {
    "shape": st.tuples(st.integers(4, 70), st.integers(4, 70)),
    "kept": st.sampled_from([(0, 1, 2, 3), (3, 1, 0, 2), (0, 1, 3), (0, 2, 3), (2, 3), (2, 3, 3)]),
    "step_seconds": st.sampled_from([120, 150, 300, 360, 900]),
    "jitter": st.integers(-7, 7),
    "units": st.sampled_from(list(FROM_RATE)),
    "spoilt": st.sampled_from([0, 0.02, 0.3]),
    "poison": st.sampled_from([np.nan, np.inf, -9999, 8000]),
    "seed": st.integers(0, 99),
}


def awkward_radar(shape, kept, step_seconds, jitter, units, spoilt, poison, seed):
    """An input that can be forecast, and its newest frame in mm/h."""
    rng = np.random.default_rng(seed)
    storm = prediff.simulate_storm(seed, shape=shape, frames=4, wet_share=0.7).clip(max=150)
    bad = rng.random(storm.shape) < spoilt
    values = np.where(bad, poison, FROM_RATE[units](storm.values, step_seconds / 3600))
    seconds = np.arange(4) * step_seconds + jitter * rng.integers(0, 2, 4)
    radar = storm.copy(data=values).assign_coords(
        time=np.datetime64("2020-01-01") + np.array(seconds, "m8[s]")
    )
    return radar.assign_attrs(units=units)[list(kept)], np.where(bad, np.nan, storm)[-1]


def test_scattered_holes_in_unbroken_rain_are_not_taken_for_dry_pixels():
    radar, _ = awkward_radar((28, 6), (0, 1, 2), 120, 0, "mm/h", 0.3, np.nan, 6)
    assert not (radar == 0).any()
    still = prediff.load_forecaster("persistence").forecast(radar, lead=1)
    np.testing.assert_array_equal(still["precip_intensity"][0, 0].isnull(), radar[-1].isnull())


@given(**INPUTS)
def test_any_sound_input_gives_a_sound_forecast(model, **case):
    radar, newest = awkward_radar(**case)
    still = prediff.load_forecaster("persistence").forecast(radar, lead=1)
    step = np.timedelta64(case["step_seconds"], "s")
    assert still["time"].values[0] == np.datetime64("2020-01-01") + 4 * step
    np.testing.assert_allclose(still["precip_intensity"][0, 0], newest, rtol=1e-4, atol=1 / 127)
    rates = model.forecast(radar, members=1, lead=4)["precip_intensity"].values
    assert (np.isnan(rates) == np.isnan(newest)).all()
    assert 0 <= np.nanmin(rates) <= np.nanmax(rates) <= 200


@given(
    fault=st.sampled_from(
        [
            (lambda r: r.assign_attrs(units="furlongs"), "--units"),
            (lambda r: r.sortby("time")[-1:], "only one frame"),
            (lambda r: r[:, :1], "2 or more pixels"),
            (lambda r: r.where(r.time < r.time.max()), "the newest frame"),
            (
                lambda r: xr.concat([r, r[[r.time.values.argmax()]].fillna(0) * 0 + 1e-5], "time"),
                "differ",
            ),
        ]
    ),
    **INPUTS,
)
def test_any_faulty_input_is_refused_with_its_cause(fault, **case):
    spoil, cause = fault
    with pytest.raises(InputError, match=f"the radar array.*{cause}"):
        prediff.load_forecaster("persistence").forecast(spoil(awkward_radar(**case)[0]))

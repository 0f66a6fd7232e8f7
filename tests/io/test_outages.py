import numpy as np
import pytest
import xarray as xr

import prediff
from prediff import InputError, open_radar
from prediff.geometry.grid import Grid
from prediff.io.outages import find_outages
from prediff.nowcast.reading import read_input
from prediff.operations.context import open_context


@pytest.fixture
def wide():
    return prediff.simulate_storm(3, shape=(200, 260), frames=4, step_minutes=5, wet_share=0.6)


@pytest.mark.parametrize("clutter", [0, 30])
def test_a_newest_frame_left_zero_is_refused_by_its_time(storm, clutter):
    storm[-1] = 0
    storm.values[-1, [10, 30, 50], [20, 60, 40]] = clutter
    with pytest.raises(InputError, match="at 2000-01-01T12:30:00, so that frame is an outage"):
        read_input(storm, 4)


@pytest.mark.parametrize("frames", [1, 2])
def test_one_radars_part_left_zero_is_not_covered(wide, frames):
    y, x = np.indices(wide.shape[1:])
    out, truth = np.hypot(y - 100, x - 90) < 80, wide.values[-1].copy()
    wide.values[-frames:, out] = 0
    rain = prediff.load_forecaster("persistence").forecast(wide, lead=5)["precip_intensity"][0, 0]
    missing = rain.isnull().values
    assert truth[missing].sum() > 0.97 * truth[out].sum()
    assert not truth[missing & ~out].any()
    np.testing.assert_allclose(rain.values[~out & ~missing], truth[~out & ~missing], atol=0.01)


@pytest.mark.parametrize("zero", [[2], [1, 2]])
def test_older_frames_left_zero_are_absent(storm, zero):
    storm[zero] = 0
    assert read_input(storm, 4).missing_times == list(storm.time.values[zero])


def test_rain_in_the_first_frame_alone_leaves_a_dry_sky(storm):
    storm[1:] = 0
    inputs = read_input(storm, 4)
    assert inputs.coverage.all()
    assert not inputs.frames[1:].any()


def test_an_outage_that_lasts_is_no_all_clear_for_six_hours(tmp_path):
    radar = prediff.simulate_storm(1, shape=(64, 80), frames=28, step_minutes=15, wind_kmh=(5, 0))
    radar[3:] = 0
    for number in range(len(radar)):
        radar[[number]].to_netcdf(tmp_path / f"{number}.nc")
    since = "vanished in one step at 2000-01-01T12:45:00"
    for blank in (2, 3, 4, 5, 20):
        with pytest.raises(InputError, match=since):
            open_context(tmp_path, 4, at=radar.time.values[2 + blank])
        with pytest.raises(InputError, match=since):
            read_input(radar[: 3 + blank], 4)
    for told in ({}, {"start": "2000-01-01T12:45:00", "at": "2000-01-01T13:30"}):
        assert read_input(open_context(tmp_path, 4, **told), 4).coverage.all()
    outages = find_outages(radar.values, Grid.of(radar), 15)
    assert outages.all((1, 2)).tolist() == [False] * 3 + [True] * 24 + [False]


def test_rain_that_fades_leaves_a_dry_sky():
    radar = prediff.simulate_storm(1, shape=(64, 80), frames=9, wind_kmh=(5, 0))
    radar.values = np.minimum(radar.values, np.float32([9, 9, 0.1, *[0] * 6])[:, None, None])
    assert read_input(radar, 4).coverage.all()


def test_rain_that_leaves_the_grid_or_a_shower_that_dies_is_no_outage(wide):
    band, shower = xr.zeros_like(wide), xr.zeros_like(wide)
    for age in range(1, 4):
        band[-1 - age, :, -7 * age :] = 5
    shower[:-1, 90:105, 120:135] = 5
    for radar in (band, shower):
        assert read_input(radar, 4).coverage.all()


@pytest.mark.parametrize(("zarr_format", "unwritten"), [(2, 1), (3, 1), (3, 5)])
def test_unwritten_zarr_chunks_are_not_dry(tmp_path, zarr_format, unwritten):
    zarr = pytest.importorskip("zarr")
    radar = prediff.simulate_storm(1, shape=(64, 80), frames=4 + unwritten, wet_share=0.6)
    packing = {"chunks": (1, 32, 80), "dtype": "u2", "scale_factor": 0.01}
    packing |= {"_FillValue": 0} if zarr_format == 2 else {"_FillValue": 65535, "fill_value": 0}
    store, encoding = tmp_path / "a.zarr", {radar.name: packing}
    radar.to_zarr(store, zarr_format=zarr_format, consolidated=False, encoding=encoding)
    zarr.open_array(store / radar.name)[4:] = 0  # This removes the chunks.
    xr.testing.assert_allclose(open_radar(store), radar[:4], atol=0.006)


def test_dry_frames_that_zarr_does_not_store_are_dry(tmp_path, storm):
    pytest.importorskip("zarr")
    storm[1:] = 0
    storm[0] *= storm.x < 5000
    encoding = {storm.name: {"chunks": (1, 64, 80), "fill_value": 0}}
    storm.to_zarr(tmp_path / "a.zarr", consolidated=False, encoding=encoding)
    xr.testing.assert_equal(open_radar(tmp_path), storm)


# The training events whose rain comes nearest to vanishing
@pytest.mark.parametrize(
    "event",
    [
        "dpc_campania_20250323_0000",
        "dpc_campania_20250326_0000",
        "dpc_campania_20250329_0000",
        "arso_20260729_1",
    ],
)
def test_real_weather_is_no_outage(real_data, event):
    radar = open_radar(real_data / "radar/train" / f"{event}.nc")
    step = float((radar.time[1] - radar.time[0]) / np.timedelta64(1, "m"))
    assert not find_outages(radar.values, Grid.of(radar), step).any()

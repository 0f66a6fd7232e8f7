"""Steps, gaps, and the periods of amounts."""

import numpy as np
import pytest
import xarray as xr

import prediff
from prediff import InputError, open_radar
from prediff.data.archive import open_archive, unbroken_runs
from prediff.io.times import steps_between, time_step
from prediff.nowcast.reading import read_input

NOON = np.datetime64("2024-01-01T12:00:00")


def minutes(*values):
    return NOON + np.rint(60 * np.array(values)).astype("timedelta64[s]")


def rain_at(*times):
    storm = prediff.simulate_storm(2, shape=(12, 14), frames=len(times), wet_share=0.6)
    return storm.assign_coords(time=minutes(*times))


def amounts(radar, periods, bounds=None, stamp=1.0):
    """`stamp` is how far through its period a frame is stamped."""
    ends, length = radar.time.values, minutes(*periods) - NOON
    rain = radar * xr.DataArray(np.array(periods) / 60, dims="time")
    dataset = rain.assign_attrs(units="mm").to_dataset(name="rain")
    if bounds == "start_time":
        return dataset.assign(start_time=("time", ends - length))
    if bounds:
        dataset["edges"] = ("time", "two"), np.column_stack([ends - length, ends])
        dataset["time"] = "time", ends - length * (1 - stamp), {"bounds": "edges"}
        dataset["time"].encoding["units"] = "seconds since 2024-01-01"
    return dataset


@pytest.mark.parametrize(
    ("times", "step", "between"),
    [
        ((0, 10, 30), 10, [1, 2]),
        ((0, 20, 40, 50), 10, [2, 2, 1]),
        ((0, 2.5, 5, 12.5), 2.5, [1, 1, 3]),
        ((0.67, 2.77, 4.67, 8.68), 2, [1, 1, 2]),
        ((0, 4, 11, 16, 22), 5.5, [1, 1, 1, 1]),
        ((0, 4.8), 5, [1]),
    ],
)
def test_the_step(times, step, between):
    assert time_step(minutes(*times)) == np.timedelta64(round(60 * step), "s")
    assert steps_between(minutes(*times)).tolist() == between


def test_one_stray_frame_does_not_change_the_step_of_an_archive():
    assert time_step(minutes(0, 5, *range(10, 400, 10))) == np.timedelta64(10, "m")


@pytest.mark.parametrize(
    ("times", "step"), [((0.67, 2.77, 4.67, 6.68), 2), ((0, 4, 11, 16.5), 5.5), ((0, 7, 11, 15), 5)]
)
def test_uneven_stamps_keep_all_their_frames(tmp_path, times, step):
    radar = rain_at(*times)
    radar.to_netcdf(tmp_path / "a.nc")
    inputs = read_input(open_radar(tmp_path), 4)
    np.testing.assert_array_equal(inputs.frames, radar)
    assert inputs.step_minutes == step
    (run,) = unbroken_runs(open_archive(tmp_path)[0], np.zeros(4), 4)
    assert run.step_minutes == step


def test_at_finds_a_frame_stamped_later_in_that_minute(tmp_path):
    radar = rain_at(*np.arange(40) * 2 + 2 / 3)
    for frame in radar:
        frame.to_netcdf(tmp_path / f"r_{frame.time.dt.strftime('%Y%m%d%H%M%S').item()}.nc")
    np.testing.assert_array_equal(open_radar(tmp_path, at="2024-01-01T12:06", last=4), radar[:4])
    with pytest.raises(InputError, match="no frame then"):
        open_radar(tmp_path, at="2024-01-01T12:07:30")


@pytest.mark.parametrize(
    ("bounds", "stamp"), [("bounds", 1), ("bounds", 0.5), ("bounds", 0), ("start_time", 1)]
)
@pytest.mark.parametrize("files", [1, 4])
def test_each_amount_has_its_own_period_and_its_time_is_the_end(tmp_path, bounds, stamp, files):
    radar = rain_at(0, 5, 15, 25)
    dataset = amounts(radar, [5, 5, 10, 10], bounds, stamp)
    for number, part in enumerate(np.split(np.arange(4), files)):
        dataset.isel(time=part).to_netcdf(tmp_path / f"{number}.nc")
    expected = radar.assign_coords(averaging_minutes=("time", [5, 5, 10, 10]))
    xr.testing.assert_allclose(open_radar(tmp_path), expected)


@pytest.mark.parametrize("times", [(0, 5, 15), (0, 10, 15), (0, 10, 15, 25)])
def test_a_gap_does_not_change_amounts_of_no_stated_period(tmp_path, times):
    radar = rain_at(*times)
    amounts(radar, [5] * len(times)).to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_allclose(open_radar(tmp_path), radar)


@pytest.mark.parametrize("times", [(0, 5, 10, 20, 30), (0, 10, 20, 25), (0,)])
def test_a_period_that_the_times_leave_open_must_be_given(tmp_path, times):
    radar = rain_at(*times)
    amounts(radar, [5] * len(times)).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match=r"a\.nc.*--period"):
        open_radar(tmp_path)
    xr.testing.assert_allclose(open_radar(tmp_path, period=5), radar)


@pytest.mark.parametrize("periods", [[60, 60, 60, 60], [5, 10, 15, 20]])
def test_overlapping_and_running_totals_are_read_but_not_forecast(tmp_path, periods):
    radar = rain_at(0, 5, 10, 15)
    amounts(radar, periods, "bounds").to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_allclose(open_radar(tmp_path), radar)
    for given in (open_radar(tmp_path), xr.load_dataset(tmp_path / "a.nc")):
        with pytest.raises(InputError, match=f"totals over {periods[-1]} min overlap"):
            read_input(given, 4)
    with pytest.raises(InputError, match="overlap"):
        open_archive(tmp_path)


def test_running_totals_that_state_no_period_are_refused(tmp_path, storm):
    storm.copy(data=storm.values.cumsum(0) / 6).assign_attrs(units="mm").to_netcdf(
        tmp_path / "a.nc"
    )
    with pytest.raises(InputError, match="running totals"):
        open_radar(tmp_path)


def test_start_and_end_choose_frames_and_a_date_is_the_whole_day(tmp_path):
    radar = rain_at(*np.arange(8) * 360)
    radar.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_equal(open_radar(tmp_path, start="2024-01-02", end="2024-01-02"), radar[2:6])
    xr.testing.assert_equal(open_radar(tmp_path, end="2024-01-02T06:00", last=2), radar[2:4])
    np.testing.assert_array_equal(
        open_archive(tmp_path, start="2024-01-03")[0].times, radar.time[6:]
    )
    for span, message in [({"start": "2025-01-01"}, "no frames between"), ({"end": "soon"}, "ISO")]:
        with pytest.raises(InputError, match=message):
            open_radar(tmp_path, **span)


@pytest.mark.parametrize(("first", "second"), [(5, 10), (10, 5), (10, 6), (10, 15)])
def test_an_archive_whose_step_changes_has_runs_of_each_step(tmp_path, first, second):
    rain_at(*np.cumsum([first] * 8 + [second] * 8 + [180] * 8)).to_netcdf(tmp_path / "a.nc")
    runs = unbroken_runs(open_archive(tmp_path)[0], np.zeros(24), 5)
    assert [run.step_minutes for run in runs] == [first, second]
    for run in runs:
        assert len(set(np.diff(run.series.times[run.positions]))) == 1

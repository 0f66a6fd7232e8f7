import numpy as np
import pytest
import xarray as xr

import prediff
from prediff import InputError


def members_of(model, radar, **options):
    return model.forecast(radar, **{"members": 2, **options})["precip_intensity"]


def assert_same_rain(one, other):
    """Equal but for rounding, which can move a value by one stored step or a pixel by one place."""
    assert np.mean(np.abs(np.asarray(one) - np.asarray(other)) > 0.02) < 1e-3


def test_the_forecast_is_laid_out_as_documented(model, storm):
    forecast = model.forecast(storm, members=5, lead=45, seed=3)
    rates, minute = forecast["precip_intensity"], np.timedelta64(1, "m")
    assert dict(rates.sizes) == {"realization": 5, "time": 5, "y": 64, "x": 80}
    assert (rates.standard_name, rates.units) == ("lwe_precipitation_rate", "mm h-1")
    assert forecast["forecast_reference_time"] == storm.time[-1]
    np.testing.assert_array_equal(forecast["forecast_period"] / minute, [10, 20, 30, 40, 50])
    np.testing.assert_array_equal(
        forecast.time, storm.time.values[-1] + forecast["forecast_period"]
    )
    np.testing.assert_array_equal(forecast.threshold, [0.1, 1, 5, 10])
    shares = (rates >= forecast.threshold).mean("realization").transpose("threshold", ...)
    np.testing.assert_allclose(forecast["exceedance_probability"], shares, rtol=1e-6)
    assert (forecast.model, forecast.seed, forecast.sampler) == ("default", 3, "distilled")
    assert len(forecast.model_checksum) == 64


def test_the_file_holds_what_python_returns(model, storm, tmp_path):
    storm[:, :9, :20] = np.nan
    model.stream(storm, members=3).to_netcdf(tmp_path / "out.nc")
    xr.testing.assert_identical(
        xr.load_dataset(tmp_path / "out.nc"), model.forecast(storm, members=3)
    )


def test_members_depend_on_their_seed_and_number_alone(exact_model, storm):
    batched = prediff.Nowcaster(exact_model.model, device="cpu", precision="float32", batch_size=3)
    four = members_of(exact_model, storm, members=4, lead=90)
    assert_same_rain(members_of(batched, storm, members=8, lead=90)[:4], four)
    assert_same_rain(members_of(exact_model, storm, lead=20), four[:2, :2])
    assert not np.allclose(four[0], four[1], atol=0.1)
    assert not np.allclose(members_of(exact_model, storm, seed=1)[0], four[0, :6], atol=0.1)


def test_frames_after_the_start_change_nothing(model):
    radar = prediff.simulate_storm(1, shape=(48, 48), frames=7)
    xr.testing.assert_identical(
        members_of(model, radar, at=radar.time.values[3]), members_of(model, radar[:4])
    )


def test_orientation_and_units_change_nothing(exact_model, storm):
    expected = members_of(exact_model, storm)
    turned = members_of(exact_model, storm[:, ::-1, ::-1].transpose("x", "time", "y"))
    np.testing.assert_array_equal(turned.y, storm.y[::-1])
    xr.testing.assert_equal(turned[..., ::-1, ::-1], expected)
    assert_same_rain(members_of(exact_model, storm / 3600, units="kg m-2 s-1"), expected)


@pytest.mark.parametrize("shape", [(2, 3), (37, 53), (130, 33)])
def test_any_grid_comes_back_whole(model, shape):
    rates = members_of(model, prediff.simulate_storm(0, shape=shape, frames=4, wet_share=0.9))
    assert rates.shape == (2, 12, *shape)
    assert np.isfinite(rates).all()


@pytest.mark.parametrize("wet", ["none", "first", "clutter"])
def test_dry_stays_dry(model, storm, wet):
    radar = xr.zeros_like(storm)
    if wet == "first":
        radar[0] = storm[0]
    if wet == "clutter":
        radar.values[:, [10, 30, 50], [20, 60, 40]] = 30
    rates = members_of(model, radar, members=40).values  # Single members do grow.
    assert np.isfinite(rates).all()
    assert np.mean(rates >= 0.1) <= {"none": 0, "first": 0.05, "clutter": 0.03}[wet]
    assert rates.mean() <= radar.mean(("y", "x")).max()  # It may spread, but not grow.


def test_rain_in_the_last_frame_alone_goes_on(model, storm):
    storm[:-1] = 0
    assert members_of(model, storm)[:, 0].mean() > 0.3 * storm[-1].mean()


def test_coverage_is_kept_and_does_not_spread(model, storm):
    storm.values[:, np.tri(64, 80, -30, dtype=bool)] = np.nan
    storm[-1, 10, 40] = np.nan
    forecast = model.forecast(storm, members=2, lead=90)
    for name in ("precip_intensity", "exceedance_probability"):
        assert (forecast[name].isnull() == storm[-1].isnull().drop_vars("time")).all()


def test_rain_from_outside_coverage_is_flagged_and_not_dry(model):
    radar = prediff.simulate_storm(4, shape=(128, 160), frames=4, wind_kmh=(48, 0), wet_share=0.95)
    radar[:, :, :32] = np.nan
    last = model.forecast(radar, members=6).isel(time=-1, y=slice(16, -16))
    flag = last["unobserved_inflow"]
    assert flag[:, 32:66].all()
    assert not flag[:, :32].any()
    assert not flag[:, 94:].any()
    assert last["exceedance_probability"][0, :, 32:66].mean() > 0.3


def test_clutter_has_no_effect_beyond_its_pixels(exact_model, storm):
    clean = members_of(exact_model, storm)
    y, x = np.unravel_index(
        np.argmin(storm[-1].rolling(y=7, x=7, center=True).max().fillna(9).values), (64, 80)
    )
    storm[-1, y, x] = 2000
    forecast = exact_model.forecast(storm, members=2)
    assert forecast.invalid_input_pixels == 1
    assert_same_rain(forecast["precip_intensity"], clean)


@pytest.mark.parametrize("kept", [[0, 1, 3], [0, 2, 3], [2, 3]])
def test_a_gap_is_reported_and_the_forecast_stays_sound(model, storm, kept, caplog):
    whole = members_of(model, storm, members=6).mean("realization")[0]
    forecast = model.forecast(storm[kept], members=6)
    absent = [str(time)[:19] for time in np.delete(storm.time.values, kept)]
    assert forecast.missing_context_times.split() == absent
    assert absent[0] in caplog.text
    assert xr.corr(forecast["precip_intensity"].mean("realization")[0], whole) > 0.9
    blank = storm.where(storm.time.isin(storm.time[kept]))
    xr.testing.assert_identical(model.forecast(blank, members=6), forecast)


@pytest.mark.parametrize(("step", "pixel_km"), [(2, 0.25), (4, 0.5), (6, 1), (15, 2), (10, 4)])
def test_rain_moves_at_its_speed_over_ground(model, step, pixel_km):
    y, x = np.mgrid[:96, :192]
    speed = 36 / 60 / pixel_km  # pixels a minute
    frames = [
        8 * np.exp(-((x - 60 - speed * step * t) ** 2 + (y - 48) ** 2) / 300) for t in range(-3, 1)
    ]
    radar = prediff.simulate_storm(shape=y.shape, frames=4, step_minutes=step, pixel_km=pixel_km)
    radar = radar.copy(data=np.where(np.array(frames) > 0.1, frames, 0))
    forecast = model.forecast(radar, members=8, lead=30).isel(time=-1)
    last = forecast["precip_intensity"].where(forecast["unobserved_inflow"] == 0)
    minutes = last["forecast_period"] / np.timedelta64(1, "m")
    assert float((last * x).sum() / last.sum()) - 60 == pytest.approx(
        float(speed * minutes), rel=0.25
    )


def test_the_multistep_sampler_agrees_with_the_distilled_one(model, storm):
    multistep = prediff.Nowcaster(model.model, device="cpu", sampler="multistep")
    one, other = (
        members_of(each, storm, members=4).mean("realization") for each in (model, multistep)
    )
    assert xr.corr(one[0], other[0]) > 0.9


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda r: r.where(r.time < r.time[-1]), {}, "newest frame, at 2000-01-01T12:30:00"),
        (lambda r: r.where(r.time == r.time[-1]), {}, "motion is unknown"),
        (lambda r: r[-1:], {}, "only one frame"),
        (lambda r: r[::3], {}, "step of 30 min"),
        (lambda r: r[:, ::10, ::10], {}, "pixel of 10 km"),
        (lambda r: r.values, {}, "xarray object"),
        (lambda r: r, {"members": 0}, "members must be"),
        (lambda r: r, {"lead": 1e6}, "lead must be"),
        (lambda r: r, {"members": "4"}, "members must be a whole number"),
        (lambda r: r, {"seed": -1}, "seed must be"),
        (lambda r: r, {"thresholds": [-1]}, "thresholds must be"),
    ],
)
def test_what_cannot_be_forecast_is_refused(model, storm, spoil, options, message):
    with pytest.raises(InputError, match=message):
        model.forecast(spoil(storm), **options)


def test_persistence_repeats_the_last_frame(storm):
    rates = members_of(prediff.load_forecaster("persistence"), storm)
    np.testing.assert_allclose(rates, np.broadcast_to(storm[-1], (1, 6, 64, 80)), atol=1 / 128)


def test_a_forecast_records_its_sampling_steps(model, storm):
    other = prediff.Nowcaster(model.model, device="cpu", sampler="multistep", sampling_steps=3)
    assert other.forecast(storm, members=1, lead=10).attrs["sampling_steps"] == 3

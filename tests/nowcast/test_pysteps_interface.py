import inspect
from datetime import datetime

import numpy as np
import pytest
import xarray as xr

import prediff
from prediff.pysteps import forecast, forecast_dataset


def decibels(rain):
    return np.where(rain < 0.1, -15, 10 * np.log10(np.maximum(rain, 0.1)))


def as_dataset(rain, minutes=5, metres=1000, **about):
    helpers = pytest.importorskip("pysteps.xarray_helpers")
    height, width = (metres * size for size in rain.shape[-2:])
    proj = "+proj=stere +lat_0=90 +lon_0=10 +x_0=0 +y_0=0"
    place = {"x1": 0, "x2": width, "y1": 0, "y2": height, "yorigin": "upper", "projection": proj}
    plain = {"unit": "mm/h", "threshold": 0.1, "zerovalue": 0, "institution": ""}
    metadata = place | {"cartesian_unit": "m"} | plain | about
    return helpers.convert_input_to_xarray_dataset(
        rain, None, metadata, datetime(2000, 1, 1), 60 * minutes
    )


def test_a_dataset_gives_its_step_pixel_size_and_velocity(exact_model, storm):
    dataset, velocity = as_dataset(storm.values, 10, 2000), np.ones((2, 64, 80)) * [[[3]], [[-2]]]
    options = {"seed": 3, "model": exact_model}
    for moving in (None, velocity):
        if moving is not None:
            dataset = dataset.assign(
                velocity_x=(("y", "x"), moving[0]), velocity_y=(("y", "x"), moving[1])
            )
        made, *seconds = forecast_dataset(dataset, 3, 2, measure_time=True, **options)
        expected = forecast(storm.values, moving, 3, 2, timestep=10, kmperpixel=2, **options)
        np.testing.assert_array_equal(made["precip_intensity"], expected)
    assert (made["time"][-1], len(seconds)) == (np.datetime64("2000-01-01T01:00"), 2)
    with pytest.raises(prediff.InputError, match="to_rainrate"):
        forecast_dataset(as_dataset(storm.values, unit="dBZ"), 3)


def test_a_dataset_in_degrees_gives_its_pixel_size_on_the_ground(exact_model, storm):
    place = {"x1": 0, "x2": 80 * 0.04, "y1": 60 - 32 * 0.02, "y2": 60 + 32 * 0.02}
    place |= {"cartesian_unit": "degrees", "projection": "+proj=longlat +ellps=WGS84"}
    options = {"seed": 3, "model": exact_model}
    made = forecast_dataset(as_dataset(storm.values, **place), 2, 1, **options)
    expected = forecast(storm.values, None, 2, 1, kmperpixel=2.224, **options)
    np.testing.assert_allclose(made["precip_intensity"], expected, atol=0.01)


def test_steps_leaves_a_dry_sky_dry(storm):
    pytest.importorskip("pysteps")
    rain = prediff.load_forecaster("steps").forecast(0 * storm, 2, 20, units="mm/h")
    np.testing.assert_array_equal(rain["precip_intensity"], np.zeros((2, 2, 64, 80)))


def test_it_gives_the_same_members_in_either_unit(exact_model, storm):
    options = {
        "n_ens_members": 2,
        "timestep": 10,
        "seed": 3,
        "model": exact_model,
        "noise_method": "nonparametric",
    }
    expected = exact_model.forecast(storm, 2, 30, 3)["precip_intensity"].values
    np.testing.assert_allclose(forecast(storm.values, None, 3, **options), expected, atol=0.01)
    in_decibels = forecast(decibels(storm.values), None, [0, 1, 3], precip_thr=-10, **options)
    np.testing.assert_allclose(in_decibels[0, 0], decibels(storm.values[-1]), atol=1e-4)
    assert np.mean(np.abs(in_decibels[:, 1:] - decibels(expected[:, [0, 2]])) > 0.5) < 0.01


def test_it_follows_the_given_velocity(storm):
    velocity = np.stack([np.full((64, 80), 3.0), np.full((64, 80), -2.0)])
    rain = forecast(storm.values, velocity, 2, model=prediff.load_forecaster("extrapolation"))
    np.testing.assert_array_equal(rain[0, 1, :-4, 6:], storm[-1, 4:, :-6])


@pytest.mark.filterwarnings("ignore")
def test_blending_takes_it_as_an_external_nowcast(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Blending writes its skill file into the working folder.
    blending = pytest.importorskip("pysteps.blending")
    storm = decibels(
        prediff.simulate_storm(
            0, shape=(128, 128), frames=7, wind_kmh=(24, 0), wet_share=0.6
        ).values
    )
    in_decibels = {"transform": "dB", "threshold": -10, "zerovalue": -15}
    whole = as_dataset(storm[None], **in_decibels)
    still = xr.zeros_like(whole["precip_intensity"])
    whole = whole.assign(velocity_x=still + 2, velocity_y=still)
    past = as_dataset(storm, **in_decibels).isel(time=slice(1, 4))
    past = past.assign(velocity_x=(("y", "x"), np.full((128, 128), 2.0)))
    past = past.assign(velocity_y=0 * past["velocity_x"])
    nowcast = forecast_dataset(past, 3, 2, seed=0, model=model)
    blended = blending.get_method("steps")(
        *(past, whole.isel(time=slice(3, None)), 3, 5, datetime(2000, 1, 1, 0, 15), 2),
        precip_nowcast=nowcast,
        nowcasting_method="external_nowcast",
        kmperpixel=1,
        precip_thr=-10,
        seed=0,
        **dict.fromkeys(["noise_method", "vel_pert_method", "mask_method"]),
    )
    blended, nowcast = (each["precip_intensity"].values for each in (blended, nowcast))
    assert blended.shape == (2, 3, 128, 128)
    apart = [(one - other).ravel() for one, other in (blended[:, 0], nowcast[:, 0])]
    assert np.corrcoef(apart)[0, 1] > 0.2, "blended members should follow their own nowcasts"


def test_it_has_the_parameters_of_steps_in_their_order():
    steps = pytest.importorskip("pysteps.nowcasts.steps")
    theirs = list(inspect.signature(steps.forecast).parameters)
    assert list(inspect.signature(forecast_dataset).parameters)[:2] == theirs[:2]
    assert list(inspect.signature(forecast).parameters)[2 : len(theirs) + 1] == theirs[1:]


def test_callback_timing_and_three_frames_without_a_warning(exact_model, storm, caplog):
    seen, options = [], {"timestep": 10, "seed": 0, "model": exact_model}
    nothing, *seconds = forecast(
        *(storm.values[1:], None, 3, 2),
        **{"callback": seen.append, "return_output": False, "measure_time": True} | options,
    )
    assert (nothing, len(seconds), caplog.text) == (None, 2, "")
    expected = exact_model.forecast(storm[1:], 2, 30)["precip_intensity"]
    np.testing.assert_allclose(np.stack(seen, 1), expected, atol=0.01)


@pytest.mark.parametrize("fill", [-1, -9999])
def test_a_negative_fill_value_does_not_turn_rates_into_decibels(storm, fill):
    frames = storm.values.copy()
    frames[:, :, :20] = fill
    rain = forecast(frames, None, 1, model="persistence")[0, 0]
    np.testing.assert_array_equal(rain, np.where(frames[-1] < 0, np.nan, frames[-1]))


def test_a_dry_field_in_decibels_stays_dry():
    assert (forecast(np.full((3, 32, 32), -15.0), None, 1, model="persistence") == -15).all()

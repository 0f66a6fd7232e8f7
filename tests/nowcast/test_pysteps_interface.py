import inspect
from datetime import datetime

import numpy as np
import pytest

import prediff
from prediff.pysteps import forecast


def decibels(rain):
    return np.where(rain < 0.1, -15, 10 * np.log10(np.maximum(rain, 0.1)))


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
    past, weather_model = storm[1:4], storm[None, 3:]
    velocity = np.stack([np.full((128, 128), 2.0), np.zeros((128, 128))])
    shared = {"n_ens_members": 2, "timestep": 5, "kmperpixel": 1, "precip_thr": -10, "seed": 0}
    nowcast = forecast(past, velocity, [0, 1, 2, 3], model=model, **shared)
    blended = blending.get_method("steps")(
        precip=past,
        precip_models=weather_model,
        velocity=velocity,
        velocity_models=np.broadcast_to(velocity, (1, 4, 2, 128, 128)).copy(),
        timesteps=3,
        issuetime=datetime(2000, 1, 1),
        precip_nowcast=nowcast,
        nowcasting_method="external_nowcast",
        noise_method=None,
        vel_pert_method=None,
        mask_method=None,
        **shared,
    )
    assert blended.shape == (2, 3, 128, 128)
    apart = [(one - other).ravel() for one, other in (blended[:, 0], nowcast[:, 1])]
    assert np.corrcoef(apart)[0, 1] > 0.2, "blended members should follow their own nowcasts"


def test_it_has_the_parameters_of_steps_in_their_order():
    steps = pytest.importorskip("pysteps.nowcasts.steps")
    theirs = list(inspect.signature(steps.forecast).parameters)
    assert list(inspect.signature(forecast).parameters)[: len(theirs)] == theirs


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

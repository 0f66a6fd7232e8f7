"""Matching forecasts with observations: units, `prediff verify`, and scores that share keys."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import prediff
from prediff import InputError
from prediff.cli import app
from prediff.verification import (
    Contingency,
    Crps,
    Errors,
    NotObservedYet,
    Probabilities,
    Spectrum,
    rows_by_lead,
    verify,
    verify_forecasts,
)

SCORES = [Crps(), Errors()]


@pytest.fixture(scope="module")
def radar():
    storm = prediff.simulate_storm(2, shape=(32, 40), frames=11, step_minutes=10, wet_share=0.7)
    storm[:, :4, :4] = np.nan
    return storm


@pytest.fixture(scope="module")
def forecasts(radar):
    model = prediff.load_forecaster("extrapolation")
    return [model.forecast(radar[:stop]) for stop in (4, 5)]


@pytest.mark.parametrize(
    ("units", "convert"),
    [
        ("mm", lambda rate: rate / 6),
        ("m s-1", lambda rate: rate / 3.6e6),
        ("dBZ", lambda rate: 10 * np.log10(200 * rate**1.6 + 1e-9)),
        ("mm/h", lambda rate: rate.fillna(-999)),
    ],
)
def test_units_are_converted(radar, forecasts, units, convert):
    expected = verify(forecasts[0], radar, SCORES)["crps"]
    observed = convert(radar).assign_attrs(units=units)
    for layout in (observed[:, ::-1].transpose("x", ...), observed.rename(y="northing")):
        assert verify(forecasts[0], layout, SCORES)["crps"] == pytest.approx(expected, rel=1e-4)
    if units != "mm/h":
        forecast = convert(forecasts[0]["precip_intensity"]).assign_attrs(units=units)
        assert verify(forecast, radar, SCORES)["crps"] == pytest.approx(expected, rel=1e-4)


def test_what_cannot_be_matched_is_refused(radar, forecasts):
    unlabelled = forecasts[0]["precip_intensity"].drop_attrs(deep=False)
    for forecast, observed, message in (
        (forecasts[0], radar.assign_attrs(units="K"), "the observations' K"),
        (unlabelled, radar.assign_attrs(units="dBZ"), "forecast's units are not stated"),
        (forecasts[0], radar.values, "not ndarray"),
        ("forecast.nc", radar, "this str is neither"),
        (forecasts[0], radar[:6], "lack times"),
        (forecasts[0], radar[:, 1:], "lack pixels"),
    ):
        with pytest.raises(InputError, match=message):
            verify(forecast, observed)


@pytest.mark.parametrize("kind", [Contingency, Probabilities])
def test_scores_at_two_sets_of_thresholds_are_both_kept(radar, forecasts, kind):
    apart = verify(forecasts[0], radar, [kind((0.5, 1)), Crps(), kind((3,)), Crps()])
    np.testing.assert_equal(apart, verify(forecasts[0], radar, [kind((0.5, 1, 3)), Crps()]))


def test_other_scores_of_one_name_are_refused(radar, forecasts):
    with pytest.raises(InputError, match="both give log_spectrum"):
        verify(forecasts[0], radar, [Spectrum(0.1), Spectrum(1)])


def test_the_command_scores_the_leads_so_far_beside_persistence(radar, forecasts, tmp_path):
    files = [str(tmp_path / f"frame{index}.nc") for index in range(7)]
    for index, file in enumerate(files):
        radar[[index]].to_netcdf(file)
    saved = [str(tmp_path / f"forecast{stop}.nc") for stop in (4, 5)]
    for stop, file in zip((4, 5), saved, strict=True):
        prediff.load_forecaster("extrapolation").stream(radar[:stop]).save(file)

    def report(*arguments):
        output = tmp_path / "scores.json"
        result = CliRunner().invoke(app, ["verify", *arguments, "-o", str(output)])
        assert "| persistence" in result.stdout, result.exception
        return json.loads(output.read_text())

    one = report(saved[0], "--observed", *files)
    for key, value in verify(forecasts[0].isel(time=slice(3)), radar).items():
        np.testing.assert_allclose(np.array(one[key], float), value, rtol=1e-6)

    both = report(saved[0], str(tmp_path), "--observed", str(tmp_path))
    errors = {"forecast": [], "persistence": []}
    for forecast, start in zip(forecasts, (3, 4), strict=True):
        truth = radar.values[start + 1 : 7]
        error = forecast["precip_intensity"].values[0, : len(truth)] - truth
        errors["forecast"] += list(error)
        errors["persistence"] += list(radar.values[start] - truth + 0 * error)
    expected = [np.nanmean(np.abs(each)) for each in errors.values()]
    assert [both["crps"], both["persistence"]["crps"]] == pytest.approx(expected, rel=1e-5)
    assert (both["lead_minutes"], both["frames"], both["pending_frames"]) == ([10, 20, 30], 5, 7)


def test_gaps_in_the_radar_are_left_for_later(radar, forecasts):
    rows = rows_by_lead(verify_forecasts(forecasts[0], radar[[3, 6]], SCORES))
    assert [(row["lead_minutes"], row["model"]) for row in rows] == [
        (30, "forecast"),
        (30, "persistence"),
    ]
    assert rows[0]["crps"] == verify(forecasts[0], radar, SCORES, by_lead=True)["crps"][2]
    assert verify_forecasts(forecasts, radar[4:], SCORES)["persistence"] is None
    with pytest.raises(NotObservedYet):
        verify_forecasts(forecasts, radar[:4])


def test_uneven_scans_are_matched_and_an_outage_is_not_scored():
    radar = prediff.simulate_storm(0, shape=(96, 96), frames=7, wet_share=0.9, wind_kmh=(5, 0))
    forecast = prediff.load_forecaster("persistence").forecast(radar[:4], lead=15)
    expected = verify(forecast, radar, SCORES, by_lead=True)["crps"]
    uneven = radar.assign_coords(time=radar.time + np.array([0, 0, 0, 0, 70, -50, 95], "m8[s]"))
    np.testing.assert_equal(verify(forecast, uneven, SCORES, by_lead=True)["crps"], expected)
    uneven = uneven.where(uneven.time != uneven.time[5], 0)
    report = verify_forecasts(forecast, uneven, SCORES)
    np.testing.assert_equal(report["by_lead"]["crps"], expected[[0, 2]])

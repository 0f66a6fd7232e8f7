import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import prediff
from prediff import InputError
from prediff.products import places


def test_series_of_points_and_catchments(run, folder, forecast, monkeypatch):
    monkeypatch.setattr(places, "BLOCK_PIXELS", 7)
    square = shapely.box(0, 30_000, 10_000, 40_000).__geo_interface__
    features = [
        {"type": "Feature", "properties": {"Name": "=Müritz"}, "geometry": square},
        {"type": "Feature", "properties": {"Name": "nowhere"}, "geometry": None},
    ]
    system = {"properties": {"name": forecast["crs"].crs_wkt}}
    Path("c.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": system, "features": features})
    )
    chosen = "--places", "c.geojson", "--point", "30400,10600", "--lonlat", "5.001,52.001"
    run("series", folder / "forecast.nc", "-o", "s.csv", *chosen, "--lonlat", "-170,-50")
    table, rates = pd.read_csv("s.csv").set_index("place"), forecast["precip_intensity"]
    for name, expected in {
        "'=Müritz": rates[..., :10, :10].mean(("y", "x")),
        "point 30400,10600": rates.sel(x=30_500, y=10_500),
        "lonlat 5.001,52.001": rates[..., -1, 0],
    }.items():
        rows = table.loc[name]
        np.testing.assert_allclose(rows["rate_mm_h"], expected.values.ravel(), rtol=1e-5)
        np.testing.assert_allclose(rows["depth_mm"], expected.values.ravel() / 6, rtol=1e-5)
        np.testing.assert_allclose(rows["total_mm"][5::6], expected.sum("time") / 6, rtol=1e-5)
    assert set(table.loc["'=Müritz", "covered_share"]) == {0.52}
    outside = table.loc[["nowhere", "lonlat -170,-50"]]
    assert outside["total_mm"].isna().all()
    assert set(outside["covered_share"]) == {0}
    first = next(csv.DictReader(Path("s.csv").read_text("utf-8").splitlines()))
    assert (first["place"], first["time"], first["issue_time"]) == (
        *("point 30400,10600", "2000-01-01T12:40:00Z", "2000-01-01T12:30:00Z"),
    )
    with pytest.raises(InputError, match="no pixel lies in far; the grid's x runs from 500"):
        prediff.place_series(forecast, {"far": (9e6, 0)})


def test_the_covered_share_counts_what_lies_off_the_grid(forecast):
    table = prediff.place_series(forecast, {"half": (40_000, 0, 60_000, 10_000)})
    assert set(table["covered_share"]) == {0.5}


def test_the_unobserved_share_of_a_forecaster_that_leaves_inflow_missing(radar):
    forecast = prediff.load_forecaster("extrapolation").forecast(radar[:4])
    table = prediff.place_series(forecast, {"west": (0, 0, 15_000, 20_000)})
    expected = forecast["unobserved_inflow"][:, 20:, :15].mean(("y", "x"))
    assert expected[-1] > 0.6
    np.testing.assert_allclose(table["unobserved_share"], expected)


def test_past_and_forecast_rain_form_one_series_in_every_format(run, folder, forecast, radar):
    radar.drop_isel(time=1).to_netcdf("radar.nc")
    line = "series", folder / "forecast.nc", "--observed", "radar.nc", "--point", "30400,10600"
    for _ in range(2):  # The second replaces the first.
        for output in (["long.csv"], ["wide.csv", "--wide"], ["s.nc"]):
            run(*line, "--point", "20400,20600", "-o", *output)
    past = radar[:4].sel(x=30_500, y=10_500).values * [1, np.nan, 1, 1]
    expected = [*past, *forecast["precip_intensity"][3].sel(x=30_500, y=10_500).values]
    long = pd.read_csv("long.csv").query("member == 3 and place == 'point 30400,10600'")
    stored = xr.load_dataset("s.nc").sel(place="point 30400,10600", realization=3)
    wide = pd.read_csv("wide.csv")
    for depths in (long["depth_mm"], wide["point 30400,10600 member 3"], stored["depth_mm"]):
        np.testing.assert_allclose(depths * 6, expected, rtol=1e-5)
    assert list(long["lead_minutes"]) == list(range(-30, 70, 10))
    assert list(wide["source"]) == ["observed"] * 4 + ["forecast"] * 6
    np.testing.assert_array_equal(stored["time"], radar["time"])


def test_observed_rain_alone(run, folder, radar):
    run("series", folder / "radar.nc", "--point", "30400,10600", "-o", "s.csv")
    expected = radar.sel(x=30_500, y=10_500).cumsum() / 6
    np.testing.assert_allclose(pd.read_csv("s.csv")["total_mm"], expected, rtol=1e-5)


def test_an_outage_is_blank_in_a_series_and_not_dry():
    radar = prediff.simulate_storm(1, shape=(64, 80), frames=7, step_minutes=10, wind_kmh=(5, 0))
    expected = radar.mean(("y", "x")).values
    radar[2:5], expected[2:5] = 0, np.nan
    series = prediff.place_series(None, {"all": np.ones((64, 80))}, radar)
    np.testing.assert_allclose(series["rate_mm_h"], expected, rtol=1e-5)


def test_a_series_keeps_amounts_whose_period_changes(run):
    ends = np.datetime64("2024-01-01T12:00:00") + np.array([5, 10, 15, 25, 35, 55], "m8[m]")
    starts = ends - np.array([5, 5, 5, 10, 10, 10], "m8[m]")
    amounts = np.ones((6, 4, 4)) * np.arange(1, 7)[:, None, None]
    axes = {name: (name, np.arange(4.0), {"units": "km"}) for name in "yx"}
    xr.Dataset(
        {
            "rain": (("time", "y", "x"), amounts, {"units": "mm"}),
            "bounds": (("time", "side"), np.stack([starts, ends], 1)),
        },
        axes
        | {"time": ("time", ends, {"bounds": "bounds"}, {"units": "minutes since 2024-01-01"})},
    ).to_netcdf("amounts.nc")
    run("series", "amounts.nc", "--point", "1,1", "-o", "s.csv")
    np.testing.assert_allclose(pd.read_csv("s.csv")["depth_mm"], [1, 2, 3, 4, 5, np.nan, np.nan, 6])
    table = prediff.place_series(None, {"gauge": (1, 1)}, prediff.open_radar("amounts.nc"))
    np.testing.assert_allclose(table["depth_mm"], pd.read_csv("s.csv")["depth_mm"])


def test_a_series_refuses_radar_whose_dry_pixels_are_masked(storm):
    with pytest.raises(InputError, match="--no-echo"):
        prediff.place_series(None, {"all": np.ones((64, 80))}, storm.where(storm > 0))

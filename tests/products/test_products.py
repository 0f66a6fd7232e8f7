import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import prediff
from prediff import InputError
from prediff.geometry.grid import Grid
from prediff.products import maps


@pytest.fixture(scope="module")
def radar():
    storm = prediff.simulate_storm(
        1, shape=(40, 50), frames=10, step_minutes=10, wind_kmh=(15, 0), wet_share=0.7
    )
    storm[:, :6, :8] = np.nan
    grid = Grid.from_corner(
        0, 40_000, (1000, 1000), (40, 50), "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
    )
    return storm.assign_coords(grid.coords).assign_attrs(grid_mapping="crs")


@pytest.fixture(scope="module")
def folder(model, radar, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    radar.to_netcdf(folder / "radar.nc")
    model.stream(radar[:4], members=5).save(folder / "forecast.nc")
    model.stream(radar[:4], members=2, guidance=prediff.Total(sigma=1)).save(folder / "scenario.nc")
    return folder


@pytest.fixture
def forecast(folder):
    with prediff.open_forecast(folder / "forecast.nc") as opened:
        yield opened


@pytest.mark.parametrize("tile_values", [maps.TILE_VALUES, 5 * 17**2])
def test_maps_match_plain_xarray(forecast, monkeypatch, tile_values):
    monkeypatch.setattr(maps, "TILE_VALUES", tile_values)
    products = prediff.product_maps(
        forecast, durations=[30, 60], amounts=[0.51], thresholds=[2], radius_km=3
    ).to_dataset()
    rates = forecast["precip_intensity"].load()
    totals = rates[:, :3].sum("time", skipna=False) / 6
    shifts = [(y, x) for y in range(-3, 4) for x in range(-3, 4) if np.hypot(y, x) <= 3]
    nearby = np.any([rates.shift(y=y, x=x) >= 2 for y, x in shifts], axis=0).mean(0)
    for ours, theirs in (
        (products["rate_mean"], rates.values.mean(0)),
        (products["rate_spread"], rates.values.std(0, ddof=1)),
        (products["rate_quantile"], np.quantile(rates, [0.1, 0.5, 0.9], axis=0).swapaxes(0, 1)),
        (products["neighbourhood_probability"][:, 0], np.where(rates[0].isnull(), np.nan, nearby)),
        (products["total"][0], totals),
        (products["total_quantile"][0], np.quantile(totals, [0.1, 0.5, 0.9], axis=0)),
        (
            products["total_probability"][0, 0],
            (totals >= 0.51).mean("realization").where(totals[0].notnull()),
        ),
        (products["unobserved_inflow"], forecast["unobserved_inflow"]),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    with pytest.raises(InputError, match="10, 20"):
        prediff.product_maps(forecast, durations=[25])


def test_a_scenario_gets_no_probabilities(folder):
    with prediff.open_forecast(folder / "scenario.nc") as scenario:
        assert not [
            name for name in prediff.product_maps(scenario).to_dataset() if "probability" in name
        ]


def test_series_of_points_and_catchments(command, folder, forecast, tmp_path):
    square = [[[0, 30_000], [10_000, 30_000], [10_000, 40_000], [0, 40_000], [0, 30_000]]]
    feature = {
        "type": "Feature",
        "properties": {"Name": "=Müritz"},
        "geometry": {"type": "Polygon", "coordinates": square},
    }
    system = {"properties": {"name": forecast["crs"].crs_wkt}}
    (tmp_path / "c.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": system, "features": [feature]})
    )
    places = ("--places", "c.geojson", "--point", "30400,10600", "--lonlat", "5.001,52.001")
    assert (
        command("series", folder / "forecast.nc", "-o", "s.csv", *places, cwd=tmp_path).returncode
        == 0
    )
    table, rates = pd.read_csv(tmp_path / "s.csv").set_index("place"), forecast["precip_intensity"]
    for name, expected in {
        "'=Müritz": rates[..., :10, :10].mean(("y", "x")),
        "point 30400,10600": rates.sel(x=30_500, y=10_500),
        "lonlat 5.001,52.001": rates[..., -1, 0],
    }.items():
        np.testing.assert_allclose(table.loc[name, "rate_mm_h"], expected.values.ravel(), rtol=1e-5)
        np.testing.assert_allclose(
            table.loc[name, "total_mm"][5::6], expected.sum("time") / 6, rtol=1e-5
        )
    assert set(table.loc["'=Müritz", "covered_share"]) == {0.52}
    assert table["time"].iloc[0] == "2000-01-01T12:40:00Z"
    with pytest.raises(InputError, match="no pixel lies in far; the grid's x runs from 500"):
        prediff.place_series(forecast, {"far": (9e6, 0)})


def test_files_pass_the_cf_checker(command, folder):
    pytest.importorskip("compliance_checker")
    assert command("products", folder / "forecast.nc", "-o", folder / "products.nc").returncode == 0
    checker = Path(sys.executable).with_name("compliance-checker")
    files = [folder / f"{name}.nc" for name in ("forecast", "scenario", "products")]
    result = subprocess.run(
        [checker, "--test", "cf:1.9", "--criteria", "lenient", *files],
        capture_output=True,
        text=True,
    )
    assert result.stdout.count("All tests passed") == 3, result.stdout


def test_pysteps_reads_the_forecast_file(folder, forecast):
    importers = pytest.importorskip("pysteps.io")
    rain, about = importers.import_netcdf_pysteps(str(folder / "forecast.nc"), onerror="raise")
    np.testing.assert_array_equal(rain, forecast["precip_intensity"])
    assert (list(about["leadtimes"]), about["unit"]) == ([10, 20, 30, 40, 50, 60], "mm/h")


@pytest.mark.parametrize(
    ("source", "name", "options"),
    [
        ("forecast", "a.png", ()),
        ("forecast", "a.png", ("--kind", "probability")),
        ("scenario", "a.png", ("--kind", "members")),
        ("forecast", "a.png", ("--point", "5000,20000")),
        ("forecast", "a.gif", ()),
    ],
)
def test_pictures_are_drawn(command, folder, tmp_path, source, name, options):
    result = command(
        "plot",
        folder / f"{source}.nc",
        "-o",
        tmp_path / name,
        *options,
        "--observed",
        folder,
        folder / "radar.nc",
    )
    assert result.returncode == 0, result.stderr
    with Image.open(tmp_path / name) as picture:
        assert picture.n_frames == (10 if name.endswith("gif") else 1)
        red, _, blue = np.moveaxis(np.array(picture.convert("RGB"), int), -1, 0)
    assert np.mean(abs(red - blue) > 30) > 0.01


def test_the_viewer_holds_every_map_north_up(forecast, radar, tmp_path):
    from base64 import b64decode
    from io import BytesIO

    from prediff.plots.viewer import plot_viewer

    plot_viewer(forecast.isel(y=slice(None, None, -1)), radar[:, ::-1], tmp_path / "v.html")
    page = (tmp_path / "v.html").read_text()
    panels = json.JSONDecoder().raw_decode(page.partition("const panels = ")[2])[0]
    assert {name: np.shape(list(p.values())) for name, p in panels.items()} == {
        "Member": (5, 6),
        "Chance of at least": (4, 6),
        "Observed": (1, 6),
    }
    colours = np.array(
        Image.open(BytesIO(b64decode(panels["Observed"]["radar"][0]))).convert("RGB")
    )
    np.testing.assert_array_equal((colours == 200).all(-1), radar[4].isnull())
    np.testing.assert_array_equal((colours == 255).all(-1), radar[4] < 0.1)
    assert "http" not in page.partition("const panels")[0]


def test_radar_or_a_newer_file_is_not_taken_for_a_forecast(folder, tmp_path):
    with pytest.raises(InputError, match="not a file of prediff nowcast"):
        prediff.open_forecast(folder / "radar.nc")
    xr.Dataset(attrs={"prediff_format_version": 2}).to_netcdf(tmp_path / "newer.nc")
    with pytest.raises(InputError, match="needs a newer prediff"):
        prediff.open_forecast(tmp_path / "newer.nc")

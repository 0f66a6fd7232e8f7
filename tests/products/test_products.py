from pathlib import Path

import numpy as np
import pyproj
import pytest
import xarray as xr

import prediff
from prediff import InputError
from prediff.geometry.grid import Grid
from prediff.products import maps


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


@pytest.mark.parametrize(
    ("leads", "minutes"),
    [(slice(3, None), 30), (slice(1, None, 2), 60), ([4], 10), (4, 10), (slice(2), 20)],
)
def test_totals_of_a_forecast_cut_in_time(stream_of, leads, minutes):
    cut = stream_of(np.full((2, 6, 1, 1), 6)).to_dataset().isel(time=leads)
    assert prediff.product_maps(cut).to_dataset()["total_mean"][0, 20, 20] == minutes / 10
    assert prediff.place_series(cut, {"a": (20_000, 20_000)})["total_mm"].iloc[-1] == minutes / 10


def test_a_total_is_flagged_where_any_of_its_leads_is(forecast):
    flags = np.zeros((6, 40, 50), np.int8)
    flags[1, 10, 10] = flags[4, 20, 20] = 1
    forecast["unobserved_inflow"].values = flags
    totals = prediff.product_maps(forecast, durations=[30, 60]).to_dataset()
    flagged = np.argwhere(totals["total_unobserved_inflow"].values).tolist()
    assert flagged == [[0, 10, 10], [1, 10, 10], [1, 20, 20]]


@pytest.mark.parametrize("flip", [1, -1])
def test_geotiff_is_placed_north_up_and_cloud_optimised(forecast, tmp_path, monkeypatch, flip):
    rasterio = pytest.importorskip("rasterio")
    monkeypatch.setattr(maps, "TILE_VALUES", 5 * 17**2)
    turned = forecast.isel(y=slice(None, None, flip), x=slice(None, None, flip))
    for _ in range(2):  # The second replaces the first.
        prediff.product_maps(turned, variables=["precip_intensity"]).save(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert tuple(file.bounds) == (0, 0, 50_000, 40_000)
        assert np.allclose(file.lnglat(), Grid.of(forecast).to_lonlat(25_000, 20_000))
        assert file.descriptions[7] == "precip_intensity realization=1 time=2000-01-01T12:50:00Z"
        np.testing.assert_array_equal(
            file.read().reshape(5, 6, 40, 50), forecast["precip_intensity"]
        )


def test_any_map_of_a_forecast_or_products_file_becomes_a_geotiff(run, folder, forecast):
    rasterio = pytest.importorskip("rasterio")
    source = folder / "forecast.nc"
    run("products", source, "-o", "p.nc")
    products = xr.load_dataset("p.nc")
    chance = (forecast["precip_intensity"][:, 2] >= 2).mean("realization")
    for file, name, options, expected in (
        (source, "total_probability", (), products["total_probability"]),
        ("p.nc", "rate_quantile", ("--lead", 20), products["rate_quantile"][1]),
        (source, "unobserved_inflow", (), forecast["unobserved_inflow"]),
        (
            *(source, "exceedance_probability", ("--lead", 30, "--threshold", 2)),
            chance.where(products["rate_mean"][2].notnull()).astype("f4"),
        ),
    ):
        run("products", file, "-o", "a.tif", "--variable", name, *options)
        with rasterio.open("a.tif") as written:
            np.testing.assert_array_equal(written.read(), expected.values.reshape(-1, 40, 50))
    with pytest.raises(InputError, match=r"one variable; give --variable .*total_mean"):
        run("products", source, "-o", "b.tif")
    assert not Path("b.tif").exists()


def test_files_pass_the_cf_checker(run, folder):
    runner = pytest.importorskip("compliance_checker.runner")
    run("products", folder / "forecast.nc", "-o", "products.nc")
    run("series", folder / "forecast.nc", "-o", "series.nc", "--point", "9000,9000")
    runner.CheckSuite.load_all_available_checkers()
    for file in (folder / "forecast.nc", "products.nc", "series.nc"):
        passed, _ = runner.ComplianceChecker.run_checker(str(file), ["cf:1.9"], 0, "lenient")
        assert passed, file


def test_pysteps_reads_the_forecast_file_and_its_projection(radar, stream_of, tmp_path):
    importers = pytest.importorskip("pysteps.io")
    proj = "+proj=stere +lat_0=90 +lon_0=10 +lat_ts=60 +ellps=WGS84"
    grid = Grid.from_corner(0, -4e6, (1000, 1000), (40, 50), proj)
    members = np.arange(12).reshape(2, 6, 1, 1)
    stream_of(members, radar[:4].assign_coords(grid.coords)).save(tmp_path / "f.nc")
    read = importers.import_netcdf_pysteps(str(tmp_path / "f.nc"), onerror="raise")
    rain = read[read.attrs["precip_var"]]
    np.testing.assert_array_equal(rain, np.where(radar[3].isnull(), np.nan, members))
    leads = (read["time"] - read["forecast_reference_time"]) / np.timedelta64(1, "m")
    assert leads.values.tolist() == [10, 20, 30, 40, 50, 60]
    for name in ("crs", "polar_stereographic"):
        found = pyproj.Proj(pyproj.CRS.from_cf(read[name].attrs))
        place = found(read["x"].item(0), read["y"].item(0), inverse=True)
        np.testing.assert_allclose(place, pyproj.Proj(proj)(500, -4e6 - 500, inverse=True))


def test_radar_or_a_newer_file_is_not_taken_for_a_forecast(folder, tmp_path):
    with pytest.raises(InputError, match="not a file of prediff nowcast"):
        prediff.open_forecast(folder / "radar.nc")
    xr.Dataset(attrs={"prediff_format_version": 2}).to_netcdf(tmp_path / "newer.nc")
    with pytest.raises(InputError, match="needs a newer prediff"):
        prediff.open_forecast(tmp_path / "newer.nc")

import re

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import prediff
from prediff import InputError
from prediff.cli import app
from prediff.data.sevir.vil import rain_to_vil
from prediff.io import scenario_text
from prediff.plots.scenario import plot_scenario


@pytest.fixture
def run(toy, drizzle, tmp_path, monkeypatch):
    """Runs `prediff scenario` with the toy model, and returns what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prediff.Nowcaster, "from_pretrained", lambda *given, **options: toy)
    drizzle[:, ::-1].to_netcdf("radar.nc")

    def run(options, radar="radar.nc"):
        line = ["scenario", radar, "-o", "out.nc", "--members", "2", *options.split()]
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_a_chance_is_reported_in_words_and_stored_in_a_cf_file(run):
    text = run("--chance 0.001 --region 0,0,32000,16000")
    written = xr.load_dataset("out.nc")
    south = written["precip_intensity"].sel(y=slice(0, 16_000)).mean(("time", "y", "x"))
    np.testing.assert_allclose(south, written["requested"].item(), rtol=0.01)
    assert written["guided_region"].sel(y=slice(0, 16_000)).all()
    assert written["probability_low"] < written["probability"] < written["probability_high"]
    assert re.search(r"Without guidance \(mm\) +With guidance \(mm\)", text)
    assert re.search(r"Probability of [\d.]+ mm or more: 1 in 1,000 \(95% interval: 1 in", text)
    runner = pytest.importorskip("compliance_checker.runner")
    runner.CheckSuite.load_all_available_checkers()
    assert runner.ComplianceChecker.run_checker("out.nc", ["cf:1.9"], 0, "lenient")[0]


def test_bounds_are_reported_as_bounds_and_a_ladder_is_drawn(run, tmp_path):
    rules = "- type: total\r\n  sigma: 2\r\n- {type: peak, at_most: 80, minutes: [0, 30]}\r\n"
    (tmp_path / "c.yaml").write_text(rules, encoding="utf-16")
    text = run("--constraints c.yaml --ladder l.png --picture p.png")
    assert "+2.0 sigma from the unguided mean" in text
    assert "Peak rate over the whole grid, minutes 0 to 30: at most 80 mm/h" in text
    assert "No probability: it is given for one constraint" in text
    assert all((tmp_path / name).read_bytes()[1:4] == b"PNG" for name in ("l.png", "p.png"))


def test_the_picture_and_report_show_the_request(toy, drizzle, monkeypatch):
    wanted = prediff.Total(at_least=7, region=(0, 0, 9e3, 9e3))
    storm, free = toy.forecast(drizzle, 1, guidance=wanted), toy.forecast(drizzle, 1)
    maps, chances = plot_scenario(storm, free).subfigs
    assert maps.get_suptitle() == "Total over the region: at least 7 mm"
    for axes, data in zip(maps.axes, (free, storm), strict=False):
        np.testing.assert_allclose(
            axes.images[0].get_array(), data["precip_intensity"][0].mean("time"), rtol=1e-5
        )
    plain, _, request = chances.axes[0].lines
    assert plain.get_xydata()[0].tolist() == [storm["unguided_ensemble"].max(), 1 / 20]
    assert request.get_xydata()[0].tolist() == [7, storm["probability"]]
    with pytest.raises(InputError, match="radar, lead and seed"):
        plot_scenario(storm, toy.forecast(drizzle, 1, seed=1))

    monkeypatch.setattr(scenario_text, "OBSERVED_SHARES", {0.1: 0.125, 0.001: 0.007})
    assert "0.7%" not in scenario_text.summarise(storm), "they are the default model's"
    said = scenario_text.summarise(storm.assign_attrs(model="default"))
    assert "levels of 10%, 0.1% in 12%, 0.7% of cases" in said


def test_vil_codes_are_read_from_an_array(run, storm):
    np.save("vil.npy", np.rint(rain_to_vil(storm.values[:, :32, :32] + 1)).astype(np.uint8))
    text = run("--units vil --step 10 --pixel-km 3 --sigma 2 --no-probability", "vil.npy")
    written = xr.load_dataset("out.nc")
    means = written["vil"].mean(("time", "y", "x"))
    np.testing.assert_allclose(means, written["requested"].item(), rtol=0.01)
    assert "Mean VIL over the whole grid" in text


def test_another_programs_file_is_replaced_only_with_overwrite(run, drizzle):
    drizzle.to_netcdf("out.nc")
    with pytest.raises(InputError, match="--overwrite"):
        run("--total 5 --no-probability")
    run("--total 5 --no-probability --overwrite")
    assert xr.load_dataset("out.nc")["requested"] == 5


def test_the_size_is_refused_before_any_frame_is_read(run, monkeypatch):
    for module in ("requests", "stream"):
        monkeypatch.setattr(f"prediff.scenarios.{module}.MAX_SCENARIO_PIXELS", 100)
    monkeypatch.setattr("prediff.io.series.Series.read", None)
    with pytest.raises(InputError, match="at most 100 pixels"):
        run("--total 5")

import json
from dataclasses import dataclass

import numpy as np
import pyproj
import pytest
import torch
import xarray as xr

import prediff
from prediff import AreaAbove, Continuity, InputError, MeanIntensity, Peak, Total, WaterBudget
from prediff.geometry.grid import Grid
from prediff.geometry.regions import region_mask
from prediff_guidance import Scene

WEST = (0, 0, 40_000, 64_000)


def scenario(model, radar, guidance, **options):
    return model.forecast(radar, **{"members": 2, "guidance": guidance, **options})


def by_member(field):
    return field.mean([name for name in field.dims if name != "realization"])


@pytest.mark.parametrize(
    ("options", "gradient"),
    [
        ({}, "denoiser"),
        ({}, "alignment"),
        ({"sampler": "multistep"}, "denoiser"),
        ({"sampler": "multistep"}, "alignment"),
    ],
)
@pytest.mark.parametrize("sigma", [-1.5, 3])
def test_sigma_is_that_of_the_unguided_ensemble(model, storm, options, gradient, sigma):
    model = prediff.Nowcaster(model.model, device="cpu", **options)
    free = by_member(model.forecast(storm)["precip_intensity"])
    guided = scenario(model, storm, MeanIntensity(sigma=sigma), gradient=gradient)
    wanted = float(free.mean() + sigma * free.std(ddof=1))
    np.testing.assert_allclose(by_member(guided["precip_intensity"]), wanted, rtol=0.03)
    np.testing.assert_allclose(guided["requested"], wanted, rtol=0.005)
    np.testing.assert_allclose(
        guided["achieved"][0], by_member(guided["precip_intensity"]), rtol=1e-4
    )
    np.testing.assert_allclose(guided["unguided"][0], free[:2], rtol=0.005)
    assert guided["unguided_share_below"] == pytest.approx(float((free < wanted).mean()), abs=0.051)
    assert "exceedance_probability" not in guided
    assert guided.guidance == f"MeanIntensity(sigma={sigma})"


@pytest.mark.parametrize(
    ("make", "measure"),
    [
        (lambda x: Total(x, region=WEST), lambda r: by_member(r.sel(x=slice(0, 40_000)))),
        (lambda x: Total(x, minutes=(20, 50)), lambda r: by_member(r[:, 2:5]) / 2),
        (Peak, lambda r: r.max(("time", "y", "x"))),
        (lambda x: AreaAbove(x, threshold=2), lambda r: by_member((r >= 2).sum(("y", "x")))),
    ],
)
@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_each_intensity_constraint_is_met(model, storm, make, measure, factor):
    storm = storm.clip(max=15)  # so that higher peaks stay under the cap
    wanted = factor * float(measure(model.forecast(storm, members=4)["precip_intensity"]).median())
    np.testing.assert_allclose(
        measure(scenario(model, storm, make(wanted))["precip_intensity"]), wanted, rtol=0.03
    )


def test_constraints_combine(model, storm):
    free = model.forecast(storm, members=2)["precip_intensity"]
    mean, peak = 1.5 * float(free.mean()), float(free.max(("time", "y", "x")).min())
    rates = scenario(model, storm, [MeanIntensity(mean), Peak(at_most=peak)])["precip_intensity"]
    np.testing.assert_allclose(by_member(rates), mean, rtol=0.03)
    assert rates.max() <= 1.005 * peak


def test_a_long_scenario_spreads_its_rain_over_the_hours(model, storm):
    free = model.forecast(storm, members=2, lead=100)["precip_intensity"]
    wanted = 1.6 * float(free.mean()) * 100 / 60
    rates = scenario(model, storm, Total(wanted), lead=100)["precip_intensity"]
    np.testing.assert_allclose(by_member(rates) * 100 / 60, wanted, rtol=0.03)
    np.testing.assert_allclose(
        by_member(rates[:, :6]) / by_member(free[:, :6]),
        by_member(rates) / by_member(free),
        rtol=0.06,
    )


def test_no_constraint_or_a_slack_one_leaves_members_unchanged(model, storm):
    free = model.forecast(storm, members=2)
    xr.testing.assert_identical(scenario(model, storm, []), free)
    slack = scenario(model, storm, Peak(at_most=1000))
    np.testing.assert_allclose(
        slack["precip_intensity"], free["precip_intensity"], atol=0.02, rtol=0.03
    )
    assert not slack["push"].any()


def test_a_member_depends_on_neither_its_batch_nor_the_future(model):
    radar = prediff.simulate_storm(1, shape=(48, 48), frames=8, step_minutes=10, wet_share=0.6)
    batched = prediff.Nowcaster(model.model, device="cpu", batch_size=3)
    many = scenario(batched, radar, MeanIntensity(sigma=2), members=4, at=radar.time.values[3])
    xr.testing.assert_equal(
        many.isel(realization=[0, 1]), scenario(model, radar[:4], MeanIntensity(sigma=2))
    )


def test_physics_measures_have_exact_values():
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")
    frames = torch.stack([(-((x - 20 - 3 * t) ** 2 + (y - 16) ** 2) / 30).exp() for t in range(5)])
    velocity, everywhere = torch.tensor([3.0, 0]).expand(32, 32, 2), torch.ones(32, 32, dtype=bool)
    scene = Scene(frames[0], velocity, 4, 5, 1, lambda region: everywhere)
    budget, continuity = WaterBudget(at_most=1), Continuity(at_most=1, scale_km=1)
    assert frames[-1].sum() < 0.5 * frames[0].sum(), "the rain should flow out"
    assert budget.measure(frames[1:], scene) < 1e-5 > continuity.measure(frames[1:], scene)
    still = Scene(frames[0], 0 * velocity, 4, 5, 1, lambda region: everywhere)
    grown = 1.5 * frames[0].expand(4, -1, -1)
    assert float(budget.measure(grown, still)) == pytest.approx(0.5)
    assert float(continuity.measure(grown, still)) == pytest.approx(0.25)  # 0.5 in one step of four


@pytest.mark.parametrize("law", [WaterBudget, Continuity])
def test_physics_violations_fall_on_a_storm_that_obeys_them(model, law):
    radar = prediff.simulate_storm(
        3, shape=(96, 96), frames=4, step_minutes=10, wind_kmh=(20, 6), change=0
    )
    bound = 0.2 * float(scenario(model, radar, law(at_most=9))["unguided"].mean())
    assert (scenario(model, radar, law(at_most=bound))["achieved"] <= 1.005 * bound).all()


@pytest.mark.parametrize(
    ("dry", "guidance", "message"),
    [
        (False, MeanIntensity(-1), "asks for -1 mm/h, and the nearest value reached is"),
        (False, Total(500), "nearest value reached is"),
        (True, MeanIntensity(sigma=4), "every unguided member gives 0"),
        (True, Total(30), "nearest value reached is 0 mm"),
        (False, [MeanIntensity(5), Peak(at_most=2)], "nearest value.*conflict"),
        (False, Total(1, region=(-9e4, 0, -8e4, 1e4)), "no pixel with radar coverage"),
        (False, Total(1, minutes=(30, 90)), "within the forecast"),
    ],
)
def test_a_scenario_out_of_reach_leaves_no_file(model, storm, tmp_path, dry, guidance, message):
    with pytest.raises(InputError, match=message):
        model.stream(storm.copy(data=storm.values * (not dry)), guidance=guidance).to_netcdf(
            tmp_path / "out.nc"
        )
    assert not list(tmp_path.iterdir())


@dataclass(frozen=True)
class LastLead(prediff.Constraint):
    def measure(self, rate, scene):
        return self.select(rate, scene)[-1].mean()


def test_another_package_can_register_a_constraint(model, storm, tmp_path, monkeypatch):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(
        f"[prediff.constraints]\nlast_lead = {__name__}:LastLead\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "c.yaml").write_text("- {type: last_lead, sigma: 1}")
    guided = scenario(model, storm, prediff.load_constraints(tmp_path / "c.yaml"))
    np.testing.assert_allclose(
        by_member(guided["precip_intensity"][:, -1]), guided["requested"].item(), rtol=0.03
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {type: totl, target: 1}", "did you mean total"),
        ("- {type: total, taget: 1}", "did you mean target"),
        ("- {type: total, target: 1, sigma: 2}", "needs one finite number"),
        ("type: total", "expected a list"),
    ],
)
def test_a_faulty_constraint_file_says_what_to_change(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.yaml.*{message}"):
        prediff.load_constraints(tmp_path / "c.yaml")


def test_geojson_is_projected_and_keeps_its_holes(tmp_path):
    proj = "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
    grid = Grid.from_corner(0, 20_000, (1000, 1000), (20, 30), proj)

    def ring(left, bottom, right, top):
        corners = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
        return [pyproj.Proj(proj)(1000 * x, 1000 * y, inverse=True) for x, y in corners]

    polygon = {"type": "Polygon", "coordinates": [ring(2, 10, 12, 18), ring(4, 12, 6, 15)]}
    collection = {
        "type": "FeatureCollection",
        "features": [{"type": "Feature", "geometry": polygon}],
    }
    (tmp_path / "a.geojson").write_text(json.dumps(collection), encoding="utf-8-sig")
    expected = np.zeros((20, 30), bool)
    expected[2:10, 2:12], expected[5:8, 4:6] = True, False
    np.testing.assert_array_equal(region_mask(tmp_path / "a.geojson", grid), expected)
    labelled = xr.DataArray(expected, grid.coords, ("y", "x"))
    np.testing.assert_array_equal(region_mask(labelled[::-1].T, grid), expected)


def test_the_command_reports_and_draws_a_ladder(command, storm, tmp_path):
    storm[:, ::-1].to_netcdf(tmp_path / "radar.nc")
    (tmp_path / "c.yaml").write_text("- type: total\r\n  sigma: 2\r\n", encoding="utf-16")
    options = (
        "--constraints",
        "c.yaml",
        "--region",
        "0,0,80000,32000",
        "--ladder",
        "l.png",
        "--members",
        2,
    )
    result = command("scenario", "radar.nc", "-o", "out.nc", *options, cwd=tmp_path)
    assert "+2.0 sigma from the unguided mean" in result.stdout, result.stderr
    written = xr.load_dataset(tmp_path / "out.nc")
    south = by_member(written["precip_intensity"].sel(y=slice(0, 32_000)))
    np.testing.assert_allclose(south, written["requested"].item(), rtol=0.03)
    assert (tmp_path / "l.png").exists()


def test_guidance_in_a_region_leaves_distant_rain_alone(model):
    radar = prediff.simulate_storm(
        2, shape=(96, 224), frames=4, step_minutes=10, wind_kmh=(0, 5), wet_share=0.9
    )
    region = np.zeros(radar.shape[1:], bool)
    region[28:68, 20:60] = True
    free = model.forecast(radar, 2)["precip_intensity"].values
    wetter = MeanIntensity(2 * free[..., region].mean(), region=region)
    guided = scenario(model, radar, wetter)["precip_intensity"].values
    assert guided[..., 110:].mean() == pytest.approx(free[..., 110:].mean(), rel=0.02)

import numpy as np
import pytest
import xarray as xr

import prediff
from prediff.io.writers import netcdf
from prediff.nowcast.baselines import Extrapolation
from prediff.nowcast.forecaster import Forecaster


class Given(Forecaster):
    name = "given"
    tile_pixels = 30

    def __init__(self, members):
        self.members = members

    def sample(self, inputs, box, members, leads, seed):
        yield from self.members[(..., *box.region)]


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", None])
@pytest.mark.parametrize("flip", [1, -1])
def test_rounding_and_counting_match_plain_numpy_each_time(storm, tmp_path, name, flip):
    if name == "a.zarr":
        pytest.importorskip("zarr")
    rng = np.random.default_rng(0)
    members = rng.gamma(0.3, 4, (3, 4, 64, 80)).astype(np.float32)
    members[:, 1], members[0, 2, :40], members[1, 3, 5:9] = 0, 0, np.nan
    members[2, 0, 40, :6] = [0.1, 1, 1 - 1 / 128, 5 - 1 / 64, 3 / 128, 1e9]
    storm[:, :25, :35] = np.nan
    stream = Given(members).stream(storm[:, ::flip], 3, 40, thresholds=[0.1, 1, 5])
    rates = np.where(storm[-1].isnull(), np.nan, np.minimum(np.rint(members * 64), 32767) / 64)
    shares = [np.where(np.isnan(rates), np.nan, rates >= t).mean(0) for t in (0.1, 1, 5)]
    for _ in range(2):
        if name:
            stream.save(tmp_path / name)
        with prediff.open_forecast(tmp_path / name) if name else stream.to_dataset() as made:
            np.testing.assert_array_equal(made["precip_intensity"][..., ::flip, :], rates)
            np.testing.assert_allclose(made["exceedance_probability"][..., ::flip, :], shares, 1e-6)


def test_dry_and_missing_chunks_are_compressed_once(storm, tmp_path, monkeypatch):
    compress, calls = netcdf._compress, []
    monkeypatch.setattr(netcdf, "_compress", lambda v, i: calls.append(v.name) or compress(v, i))
    storm[:, :22] = np.nan
    dry = Given(np.zeros((5, 6, 60, 60), np.float32))
    dry.stream(storm[:, :60, :60], 5).save(tmp_path / "a.nc")
    assert calls.count("precip_intensity") == 3  # two tiles at the edge of coverage, and dry ones


def test_the_edges_of_a_dry_domain_are_unknown():
    dry = 0 * prediff.simulate_storm(0, shape=(100, 120), frames=4, step_minutes=10)
    dry[:, :, 100:], dry[:, 49:52, 49:52], dry[:, 20, 20] = np.nan, np.nan, 3  # a hole and clutter
    flags = Extrapolation().forecast(dry, lead=30)["unobserved_inflow"].values
    for lead, reach in enumerate([10, 20, 30]):
        expected = np.ones((100, 100))
        expected[reach:-reach, reach:-reach] = 0
        np.testing.assert_array_equal(flags[lead, :, :100], expected)


def test_inflow_does_not_depend_on_the_tiles():
    storm = prediff.simulate_storm(0, shape=(150, 150), frames=4, wind_kmh=(20, 10), wet_share=0.6)
    storm[:, 60:75, 60:75] = np.nan
    tiled = Extrapolation()
    tiled.tile_pixels = 25
    whole = Extrapolation().forecast(storm, lead=20)
    xr.testing.assert_equal(tiled.forecast(storm, lead=20), whole)
    unknown = whole["precip_intensity"][0].isnull() & storm[-1].notnull().values
    np.testing.assert_array_equal(whole["unobserved_inflow"], unknown)

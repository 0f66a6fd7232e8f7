import numpy as np
import pytest
from typer.testing import CliRunner

import prediff
from prediff.cli import app
from prediff.geometry.grid import Grid
from prediff.nowcast.forecaster import Forecaster

PROJECTION = "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"


class Given(Forecaster):
    """Forecasts the members that it was given."""

    name = "given"

    def __init__(self, members):
        self.members = np.asarray(members, np.float32)

    def sample(self, inputs, box, members, leads, seed):
        yield from self.members[(..., *box.region)]


@pytest.fixture(scope="session")
def radar():
    """40x50 pixels of 1 km, with a corner out of coverage; the fourth frame is at 12:30."""
    storm = prediff.simulate_storm(
        1, shape=(40, 50), frames=10, step_minutes=10, wind_kmh=(15, 0), wet_share=0.7
    )
    storm[:, :6, :8] = np.nan
    grid = Grid.from_corner(0, 40_000, (1000, 1000), (40, 50), PROJECTION)
    return storm.assign_coords(grid.coords).assign_attrs(grid_mapping="crs")


@pytest.fixture(scope="session")
def stream_of(radar):
    """A forecast from 12:30 with the members (member, lead, y, x), broadcast to the grid."""

    def stream(members, past=radar[:4]):
        members = np.broadcast_to(members, (*np.shape(members)[:2], *past.shape[1:]))
        return Given(members).stream(past, len(members), 10 * members.shape[1])

    return stream


@pytest.fixture(scope="session")
def folder(radar, stream_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    radar.to_netcdf(folder / "radar.nc")
    rng = np.random.default_rng(0)
    members = np.nan_to_num(radar.values[4:]) * rng.gamma(1, size=(5, 6, 40, 50))
    stream_of(members).save(folder / "forecast.nc")
    scenario = stream_of(members)
    scenario.header.attrs["guidance"] = "more rain"
    scenario.save(folder / "scenario.nc")
    return folder


@pytest.fixture
def forecast(folder):
    with prediff.open_forecast(folder / "forecast.nc") as opened:
        yield opened


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in the test's own folder, and return what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run

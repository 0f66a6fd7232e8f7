import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import prediff
from prediff.cli import app


@pytest.fixture(scope="session")
def radar(tmp_path_factory):
    """Three storms on the first three days of a month; two have their rows south first."""
    folder = tmp_path_factory.mktemp("radar")
    for seed, step in enumerate((10, 10, 5)):
        storm = prediff.simulate_storm(
            seed, shape=(40, 48), frames=20, step_minutes=step, wet_share=0.6
        )
        storm[:, :5, :7] = np.nan
        times = storm.time - storm.time[0] + np.datetime64(f"2024-05-0{seed + 1}T06:00")
        storm = storm.assign_coords(time=times.values)
        storm[:, :: -1 if seed else 1].to_netcdf(folder / f"storm{seed}.nc")
    return folder


@pytest.fixture(scope="session")
def storms():
    """Eight small events of one window each, with a lead of 20 minutes."""
    return [
        prediff.simulate_storm(seed, shape=(16, 20), frames=6, step_minutes=10, wet_share=0.7)
        for seed in range(8)
    ]


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Run a command in this process, in `tmp_path`, and return what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke

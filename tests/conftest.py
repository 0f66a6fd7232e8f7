import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import prediff

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PREDIFF_TEST_DATA")
    if not folder:
        pytest.skip("PREDIFF_TEST_DATA does not name a folder of real radar files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def model():
    return prediff.Nowcaster.from_pretrained("default", device="cpu")


@pytest.fixture(scope="session")
def exact_model():
    """In float32, for tests that compare two forecasts."""
    return prediff.Nowcaster.from_pretrained("default", device="cpu", precision="float32")


@pytest.fixture
def storm():
    """Four frames, 10 minutes apart, moving east-north-east."""
    return prediff.simulate_storm(1, shape=(64, 80), frames=4, step_minutes=10, wind_kmh=(20, 6))


@pytest.fixture(scope="session")
def command():
    """Run `prediff` in a process of its own."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "prediff", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """Three storms that each cross midnight; the last is one file a frame."""
    folder = tmp_path_factory.mktemp("archive")
    for day in range(3):
        storm = prediff.simulate_storm(
            day, shape=(64, 72), frames=20, step_minutes=10, wet_share=0.6
        )
        storm = storm.assign_coords(time=storm.time + np.timedelta64(48 * 60 * day + 620, "m"))
        storm[:, :10, :10] = np.nan
        for index, part in enumerate(storm if day == 2 else [storm]):
            part.to_netcdf(folder / f"{day}-{index}.nc")
    return folder


@pytest.fixture(scope="session")
def launch_two():
    """Run a script or module in two CPU processes, and return what they print."""

    def launch(*arguments, cwd):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        launch = [
            "-m",
            "accelerate.commands.launch",
            "--multi_gpu",
            "--num_processes",
            2,
            "--main_process_port",
            port,
        ]
        result = subprocess.run(
            [sys.executable, *map(str, (*launch, *arguments))],
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return launch

import os
import subprocess
import sys
from pathlib import Path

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

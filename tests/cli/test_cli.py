import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread

import prediff
from prediff.nowcast.baselines import Persistence


@pytest.fixture
def radar_file(storm, tmp_path):
    storm.to_netcdf(tmp_path / "radar.nc")
    return tmp_path / "radar.nc"


def test_help_does_not_load_torch():
    line = [sys.executable, "-X", "importtime", "-m", "prediff", "nowcast", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--members" in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


def test_the_demo_writes_a_forecast_and_a_picture(command, tmp_path):
    assert command("demo", cwd=tmp_path).returncode == 0
    rates = xr.load_dataset(tmp_path / "prediff-demo/forecast.nc")["precip_intensity"]
    assert rates.shape == (20, 12, 256, 256)
    assert rates.mean() > 0.1
    assert imread(tmp_path / "prediff-demo/forecast.png").std() > 0.1


def test_nowcast_matches_python_and_can_write_beside_its_input(command, model, storm, radar_file):
    output = radar_file.with_name("out.nc")
    for seed in (1, 2):
        result = command(
            "nowcast",
            radar_file.parent,
            "-o",
            output,
            "--members",
            2,
            "--seed",
            seed,
            "--threshold",
            2,
            "--device",
            "cpu",
        )
        assert (result.returncode, result.stdout) == (0, "")
    xr.testing.assert_equal(
        xr.load_dataset(output), model.forecast(storm, 2, seed=2, thresholds=[2])
    )


def test_a_fault_is_one_message_and_leaves_the_older_file(command, tmp_path):
    (tmp_path / "radar.h5").write_text("<html>Not found</html>")
    (tmp_path / "out.nc").write_text("older")
    result = command("nowcast", "radar.h5", "-o", "out.nc", cwd=tmp_path)
    assert result.returncode == 1
    assert (
        result.stderr
        == "prediff: radar.h5: not a CF NetCDF, KNMI or ODIM HDF5, GRIB2, GeoTIFF or NumPy file\n"
    )
    assert (tmp_path / "out.nc").read_text() == "older"


def test_the_input_is_never_overwritten(command, radar_file, storm):
    result = command("nowcast", radar_file.parent, "-o", radar_file)
    assert "is one of the inputs" in result.stderr
    xr.testing.assert_equal(prediff.open_radar(radar_file), storm)


@pytest.mark.parametrize("room", [3_000, 50_000])
def test_a_full_disk_is_one_message_and_leaves_the_older_file(command, radar_file, room):
    resource = pytest.importorskip("resource")
    output = radar_file.with_name("out.nc")
    output.write_text("older")
    result = command(
        *("nowcast", radar_file, "-o", output, "--model", "persistence", "--lead", 180),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "out.nc: cannot be written" in result.stderr
    assert output.read_text() == "older"
    assert len(list(output.parent.iterdir())) == 2


def test_an_interrupt_leaves_the_older_file(storm, tmp_path):
    class Interrupted(Persistence):
        deterministic = False

        def sample(self, *arguments, **options):
            yield from super().sample(*arguments, **options)
            raise KeyboardInterrupt

    (tmp_path / "out.nc").write_text("older")
    with pytest.raises(KeyboardInterrupt):
        Interrupted().stream(storm, members=2).to_netcdf(tmp_path / "out.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_real_knmi_files_keep_their_grid_and_projection(command, real_data, tmp_path):
    folder = real_data / "formats/knmi"
    result = command(
        "nowcast", folder, "-o", tmp_path / "out.nc", "--members", 2, "--at", "2010-08-26T03:45"
    )
    assert result.returncode == 0, result.stderr
    forecast = xr.load_dataset(tmp_path / "out.nc")
    observed = prediff.open_radar(folder).sel(time=forecast.time.values)
    np.testing.assert_array_equal(forecast["precip_intensity"][0].isnull(), observed.isnull())
    xr.align(forecast, observed, join="exact")
    assert (
        forecast[forecast["precip_intensity"].grid_mapping].grid_mapping_name
        == "polar_stereographic"
    )

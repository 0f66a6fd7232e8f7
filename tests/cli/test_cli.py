import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread
from typer.testing import CliRunner

import prediff
from prediff import InputError, cli
from prediff.cli import demo
from prediff.nowcast.baselines import Persistence


def run(*arguments):
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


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


def test_version():
    assert run("--version").stdout == f"prediff {prediff.__version__}\n"


def test_the_demo_replaces_only_its_own_forecast(storm, tmp_path):
    Persistence().stream(storm).save(tmp_path / "forecast.nc")
    with pytest.raises(InputError, match="a forecast that the demo did not make"):
        run("demo", "-o", tmp_path)
    run("demo", "-o", tmp_path, "--overwrite", "--device", "cpu")
    rates = xr.load_dataset(tmp_path / "forecast.nc")["precip_intensity"]
    assert rates.shape == (20, 12, 256, 256)
    assert rates.mean() > 0.1
    assert imread(tmp_path / "forecast.png").std() > 0.1
    assert demo._is_demo(tmp_path / "forecast.nc")


def test_nowcast_matches_python_and_can_write_beside_its_input(model, storm, radar_file):
    output = radar_file.with_name("out.nc")
    for seed in (1, 2):
        options = "--members", 2, "--seed", seed, "--threshold", 2, "--device", "cpu"
        assert run("nowcast", *radar_file.parent.iterdir(), "-o", output, *options).stdout == ""
    written = xr.load_dataset(output)
    xr.testing.assert_equal(written, model.forecast(storm, 2, seed=2, thresholds=[2]))
    first, second = written["precip_intensity"]
    assert abs(first - second).mean() > 0.01


def test_the_start_time_is_printed_and_can_name_the_output(radar_file, caplog, tmp_path):
    caplog.set_level("INFO", "prediff")
    run("nowcast", radar_file, "-o", tmp_path / "%Y/100%_%m%d%H%M.nc", "--model", "persistence")
    assert (tmp_path / "2000/100%_01011230.nc").is_file()
    assert "start 2000-01-01T12:30 UTC" in caplog.text


def test_max_age_refuses_old_frames(storm, tmp_path):
    newest = np.datetime64("now", "m") - np.timedelta64(20, "m")
    times = (newest - np.arange(3, -1, -1) * np.timedelta64(10, "m")).astype("M8[s]")
    storm.assign_coords(time=times).to_netcdf(tmp_path / "radar.nc")
    line = "nowcast", tmp_path / "radar.nc", "-o", tmp_path / "out.nc", "--model", "persistence"
    with pytest.raises(InputError, match=r"radar\.nc: the newest frame.*over --max-age 15"):
        run(*line, "--max-age", 15)
    assert not (tmp_path / "out.nc").exists()
    run(*line, "--max-age", 40)
    assert (tmp_path / "out.nc").exists()


def test_running_out_of_gpu_memory_is_one_message(monkeypatch):
    import torch

    def fail():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 160.00 GiB")

    monkeypatch.setattr(cli, "app", fail)
    monkeypatch.setattr(cli, "_prepare_process", lambda: None)
    with pytest.raises(SystemExit, match=r"^prediff: out of memory on the GPU; .* batch size$"):
        cli.main()


def test_a_fault_is_one_message_and_leaves_the_older_file(command, tmp_path):
    (tmp_path / "radar.h5").write_text("<html>Not found</html>")
    (tmp_path / "out.nc").write_text("older")
    options = "--overwrite", "--model", "persistence"
    result = command("nowcast", "radar.h5", "-o", "out.nc", *options, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("prediff: radar.h5: not a")
    assert result.stderr.count("\n") == 1
    assert (tmp_path / "out.nc").read_text() == "older"


def test_a_full_disk_is_one_message_and_leaves_the_older_file(command, radar_file):
    resource = pytest.importorskip("resource")
    output = radar_file.with_name("out.nc")
    output.write_text("older")
    result = command(
        *("nowcast", radar_file, "-o", output, "--model", "persistence", "--lead", 360),
        "--overwrite",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "out.nc: cannot be written" in result.stderr
    assert output.read_text() == "older"
    assert len(list(output.parent.iterdir())) == 2


def test_an_interrupt_leaves_the_older_file(storm, tmp_path):
    class Interrupted(Persistence):
        most_members = None

        def sample(self, *arguments, **options):
            yield from super().sample(*arguments, **options)
            raise KeyboardInterrupt

    (tmp_path / "out.nc").write_text("older")
    with pytest.raises(KeyboardInterrupt):
        Interrupted().stream(storm, members=2).save(tmp_path / "out.nc", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_real_knmi_files_keep_their_grid_and_projection(real_data, tmp_path):
    folder = real_data / "formats/knmi"
    run("nowcast", folder, "-o", tmp_path / "out.nc", "--members", 1, "--at", "2010-08-26T03:45")
    forecast = xr.load_dataset(tmp_path / "out.nc")
    observed = prediff.open_radar(folder).sel(time=forecast.time.values)
    np.testing.assert_array_equal(forecast["precip_intensity"][0].isnull(), observed.isnull())
    xr.align(forecast, observed, join="exact")
    assert (
        forecast[forecast["precip_intensity"].grid_mapping].grid_mapping_name
        == "polar_stereographic"
    )

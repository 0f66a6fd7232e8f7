import numpy as np
from typer.testing import CliRunner

from prediff.cli import app
from prediff.geometry.grid import Grid
from prediff.io.series import radar_array


def test_info_tells_what_was_understood_with_the_options_given(tmp_path):
    grid = Grid.from_corner(10, 50, (0.01, 0.02), (10, 20), "EPSG:4326")
    times = np.datetime64("2024-01-01T12:00:00") + np.array([0, 5, 20], "timedelta64[m]")
    codes = np.full((3, 10, 20), -9, np.float32)
    codes[:, 0], codes[:, 5:] = 4, np.nan
    radar_array(codes, times, grid).to_netcdf(tmp_path / "b.nc")
    (tmp_path / "a.nc").write_bytes(b"\x89HDF")
    options = ["--units", "mm", "--period", "5", "--gain", "0.5", "--no-echo", "-9"]
    result = CliRunner().invoke(app, ["info", str(tmp_path), *options], catch_exceptions=False)
    lines = {line[:12].strip(" :"): line[12:] for line in result.stdout.splitlines()}
    assert lines["format"] == "CF NetCDF, precip_intensity"
    assert lines["quantity"] == "amount in mm over 5 min, times 12 to give mm/h"
    assert lines["times"].endswith("to 2024-01-01T12:20:00 UTC, every 5 min")
    assert lines["gaps"] == "2 absent after 2024-01-01T12:05:00"
    assert lines["grid"] == "10 rows and 20 columns, pixels of 1.11 by 1.43 km on the ground"
    assert "upper left 10.000, 50.000;" in lines["corners"]
    assert "lower right 10.400, 49.900" in lines["corners"]
    assert lines["coverage"].startswith("50.0%")
    assert lines["rain"].startswith("0 to 24 mm/h, mean 4.8; 20.0%")
    assert lines["damaged"] == str(tmp_path / "a.nc")

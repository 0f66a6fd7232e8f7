import json
import os
import resource
import signal
import stat
import subprocess
import sys
import threading

import psutil
import pytest
import xarray as xr
from typer.testing import CliRunner

import prediff
from prediff import InputError, atomic
from prediff.atomic import atomic_folder, atomic_write
from prediff.cli import app
from prediff.io.destination import check_output, kind_of
from prediff.nowcast.baselines import Persistence


def nowcast(*arguments):
    line = ["nowcast", "--model", "persistence", *map(str, arguments)]
    assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def stream(storm):
    return Persistence().stream(storm)


def test_a_forgotten_output_name_does_not_cost_the_first_radar_file(storm, tmp_path):
    for index, frame in enumerate(storm):
        frame.to_netcdf(tmp_path / f"{index}.nc")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"0\.nc: exists and is not prediff's forecast"):
        nowcast("-o", *sorted(before))
    with pytest.raises(InputError, match="one of the inputs"):
        nowcast(tmp_path, "-o", tmp_path / "0.nc", "--overwrite")
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_only_our_own_store_is_replaced(storm, stream, tmp_path):
    pytest.importorskip("zarr")
    store = tmp_path / "site.zarr"
    storm.to_zarr(store, group="radar")
    before = contents(store)
    with pytest.raises(InputError, match="holds one of the inputs"):
        nowcast(store / "radar", "-o", store, "--overwrite")
    with pytest.raises(InputError, match="--overwrite"):
        stream.save(store)
    assert contents(store) == before
    stream.save(store, overwrite=True)
    stream.save(store)
    with prediff.open_forecast(store) as written:
        xr.testing.assert_equal(written, stream.to_dataset())


def test_another_kind_of_output_is_kept(stream, tmp_path):
    stream.save(path := tmp_path / "a.nc")
    products = prediff.product_maps(stream.to_dataset())
    with pytest.raises(InputError, match="is prediff's forecast output, not its products"):
        products.save(path)
    with prediff.open_forecast(path) as opened, pytest.raises(InputError, match="the inputs"):
        prediff.product_maps(opened).save(path, overwrite=True)
    products.save(path, overwrite=True)
    assert kind_of(path) == "products"


@pytest.mark.parametrize(
    ("name", "kind", "ours", "foreign"),
    [
        (
            *("a.json", "results"),
            json.dumps({"format_version": 1, "prediff_version": "0.2.0", "protocol": {}}),
            '{"type": "FeatureCollection", "features": []}',
        ),
        ("a.csv", "series", "\ufeffplace,member,time,lead_minutes,rate_mm_h", "place,lon,lat"),
        ("a.html", "leaderboard", "<!doctype html><title>Nowcasting leaderboard</title>", "<p>"),
        ("a.html", "viewer", '<meta name="prediff_output" content="viewer">', "<!doctype html>"),
        ("a.gif", "picture", "GIF89a", "notes"),
        ("a.pdf", "picture", "%PDF-1.4 /Producer (Matplotlib pdf backend", "%PDF-1.4 a thesis"),
        (
            *("config.json", "model"),
            '{"format_version": 2, "sha256": "", "model": {}}',
            '{"model": "bert"}',
        ),
    ],
)
def test_each_kind_is_told_from_a_file_like_it(tmp_path, name, kind, ours, foreign):
    output = tmp_path if kind == "model" else tmp_path / name
    (tmp_path / name).write_text(ours, "utf-8")
    check_output(output, kind)
    with pytest.raises(InputError, match="one of the inputs"):
        check_output(output, kind, [output], overwrite=True)
    (tmp_path / name).write_text(foreign)
    with pytest.raises(InputError, match="--overwrite"):
        check_output(output, kind)
    check_output(output, kind, overwrite=True)


def test_a_name_never_promises_another_format(stream, tmp_path):
    with pytest.raises(InputError, match=r"ending in \.nc or \.zarr"):
        stream.save(tmp_path / "f.tif")
    for name in ("forecast", "forecast.200001011230", "F.NC"):
        stream.save(tmp_path / name)
        assert kind_of(tmp_path / name) == "forecast"


def test_a_link_and_permissions_survive(stream, tmp_path):
    stream.save(target := tmp_path / "archive/a.nc")
    target.chmod(0o600)
    (link := tmp_path / "latest.nc").symlink_to(target)
    stream.header.attrs["comment"] = "newer"
    stream.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert xr.load_dataset(target).attrs["comment"] == "newer"


def test_a_pipe_is_written_into(stream, tmp_path):
    os.mkfifo(pipe := tmp_path / "a.nc")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    stream.save(pipe)
    assert pipe.is_fifo()
    reader.join()
    (tmp_path / "b.nc").write_bytes(received[0])
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "b.nc"), stream.to_dataset())


def test_what_a_killed_run_left_is_removed_but_not_a_write_in_progress(tmp_path):
    killed = """
import os, pathlib, prediff.atomic
with prediff.atomic.atomic_write(pathlib.Path("a.txt").absolute()) as path:
    path.write_text("half")
    os.kill(os.getpid(), 9)
"""
    with atomic_write(tmp_path / "b.txt") as running:
        running.write_text("b")
        assert subprocess.run([sys.executable, "-c", killed], cwd=tmp_path).returncode == (
            -signal.SIGKILL
        )
        assert len(list(tmp_path.iterdir())) == 2
        atomic._sweep.cache_clear()
        with atomic_write(tmp_path / "c.txt") as path:
            path.write_text("c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.txt", "c.txt"]


def test_a_folder_returns_if_its_successor_is_never_made(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/a").write_text("older")
    with pytest.raises(InputError), atomic_folder(tmp_path / "store"):
        pass
    assert contents(tmp_path) == {tmp_path / "store/a": b"older"}


@pytest.mark.parametrize("room", [3000, 20_000, 100_000])
def test_a_full_disk_leaves_no_file_open(storm, tmp_path, room):
    stream, process = Persistence().stream(storm, lead=360), psutil.Process()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    stream.save(tmp_path / "a.nc")
    before = process.num_fds()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"a\.nc: cannot be written"):
            stream.save(tmp_path / "a.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert process.num_fds() <= before


def test_save_never_replaces_the_radar_that_it_forecasts_from(storm, tmp_path):
    storm.to_netcdf(path := tmp_path / "radar.nc")
    stream = prediff.load_forecaster("persistence").stream(prediff.open_radar(path))
    with pytest.raises(InputError, match="one of the inputs"):
        stream.save(path, overwrite=True)
    assert len(prediff.open_radar(path)) == 4

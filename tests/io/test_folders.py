"""Finding files: any name, links, containers, and what to do with damaged ones."""

import bz2
import gzip
import shutil
import tarfile

import h5py
import numpy as np
import pytest
import xarray as xr

import prediff
from prediff import InputError, open_radar
from prediff.data.archive import open_archive
from prediff.io import readers
from prediff.io.readers import containers
from prediff.io.series import newest_time


@pytest.fixture
def radar():
    return prediff.simulate_storm(1, shape=(16, 20), frames=6, wet_share=0.7)


def save(radar, folder, name="r_{:%Y%m%d%H%M}.nc"):
    folder.mkdir(parents=True, exist_ok=True)
    times = radar.time.values.astype("datetime64[s]").tolist()
    paths = [folder / name.format(time, 7 + n) for n, time in enumerate(times)]
    for frame, path in zip(radar, paths, strict=True):
        frame.to_netcdf(path, engine="netcdf4", encoding={radar.name: {"zlib": True}})
    return paths


def cut(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def garble_image(path):
    with h5py.File(path) as file:
        start = file["precip_intensity"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.write(bytes(64))


def test_files_are_recognised_whatever_their_suffix(radar, tmp_path, caplog):
    save(radar, tmp_path, "r_{:%Y%m%d%H%M}-data")
    (tmp_path / "README.txt").write_text("II: notes")
    (tmp_path / "r_200001011300-data.part").write_bytes(b"\x89HDF")
    xr.testing.assert_equal(open_radar(tmp_path), radar)
    assert not caplog.text


def test_linked_folders_are_followed_once(radar, tmp_path):
    save(radar[:4], tmp_path / "live")
    save(radar[4:], tmp_path / "disk")
    save(radar + 1, tmp_path / "other")
    for name, target in {"today": "disk", "again": "disk", "loop": "live", "up": "."}.items():
        (tmp_path / "live" / name).symlink_to(tmp_path / target)
    xr.testing.assert_equal(open_radar(tmp_path / "live"), radar)
    assert sum(len(series.times) for series in open_archive(tmp_path / "live")) == 6


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "zip"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_containers_read_as_their_files_do(radar, tmp_path, kind, compress):
    for path in save(radar[:3], tmp_path / "files"):
        path.write_bytes(compress(path.read_bytes()))
    (tmp_path / "files/._r_200001011300.nc").write_bytes(b"a resource fork")
    packed = shutil.make_archive(tmp_path / "packed", kind, tmp_path / "files")
    xr.testing.assert_equal(open_radar(packed), radar[:3])


def test_a_tar_for_each_frame_makes_one_series(radar, tmp_path):
    for path in save(radar, tmp_path):
        with tarfile.open(path.with_suffix(".tar"), "w") as tar:
            tar.add(path, "frame")
        path.unlink()
    (series,) = open_archive(tmp_path)
    np.testing.assert_array_equal(series.read(range(6))[0], radar)


def test_a_container_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_UNPACKED_BYTES", 1000)
    (tmp_path / "a.nc.gz").write_bytes(gzip.compress(bytes(2000)))
    with pytest.raises(InputError, match=r"a\.nc\.gz: unpacks to over"):
        open_radar(tmp_path)


@pytest.mark.parametrize("name", ["r_{:%Y%m%d%H%M}-data", "frame{1}.nc"])
@pytest.mark.parametrize("damage", [cut, lambda path: cut(path, 0), garble_image])
def test_a_damaged_file_is_absent_unless_it_is_the_newest(radar, tmp_path, caplog, damage, name):
    paths = save(radar, tmp_path, name)
    damage(paths[2])
    xr.testing.assert_equal(open_radar(tmp_path).dropna("time"), radar.drop_isel(time=2))
    assert caplog.text.count(f"{paths[2]}: ") == 1
    (series,) = open_archive(tmp_path)
    frames = series.read(range(len(series.times)))[0]
    np.testing.assert_array_equal(frames[np.isfinite(frames[:, 0, 0])], radar.drop_isel(time=2))

    damage(paths[5])
    with pytest.raises(InputError, match=paths[5].name):
        open_radar(tmp_path)
    xr.testing.assert_equal(open_radar(tmp_path, at=radar.time.values[4], last=2), radar[3:5])


def test_a_damaged_copy_gives_way_to_a_whole_one(radar, tmp_path):
    garble_image(save(radar, tmp_path / "a")[-1])
    save(radar[-1:], tmp_path / "b")
    xr.testing.assert_equal(open_radar(tmp_path), radar)


def test_the_newest_time_is_that_of_a_whole_file(radar, tmp_path):
    assert newest_time(tmp_path) is None
    paths = save(radar, tmp_path)
    assert newest_time(tmp_path) == radar.time[5]
    cut(paths[5])
    assert newest_time(tmp_path) == radar.time[4]


def test_a_file_may_be_replaced_between_reads(radar, tmp_path):
    radar.to_netcdf(tmp_path / "a.nc")
    (series,) = open_archive(tmp_path)
    (2 * radar).assign_attrs(radar.attrs).to_netcdf(tmp_path / "a.nc")
    region = slice(3, 9), slice(10, 30)
    np.testing.assert_array_equal(series.read([1, 4], region)[0], 2 * radar[[1, 4], *region])


def test_a_date_range_opens_only_the_files_near_it(tmp_path, monkeypatch):
    radar = prediff.simulate_storm(shape=(4, 4), frames=30)
    radar["time"] = np.datetime64("2024-01-01T12:00:00") + np.arange(30).astype("m8[D]")
    save(radar, tmp_path)
    opened, scan = [], readers.scan_file
    monkeypatch.setattr(readers, "scan_file", lambda *args: opened.append(1) or scan(*args))
    (series,) = open_archive(tmp_path, start="2024-01-10", end="2024-01-12")
    np.testing.assert_array_equal(series.times, radar.time[9:12])
    assert len(opened) == 7


def test_only_files_that_changed_are_scanned_again(radar, tmp_path, monkeypatch):
    paths = save(radar, tmp_path)
    open_radar(tmp_path)
    radar[-1].assign_attrs(units="cm/h").to_netcdf(paths[-1])
    opened, scan = [], readers.scan_file
    monkeypatch.setattr(readers, "scan_file", lambda *args: opened.append(args[0]) or scan(*args))
    np.testing.assert_allclose(open_radar(tmp_path)[-2:], [radar[-2], 10 * radar[-1]])
    assert [file.path for file in opened] == paths[-1:]

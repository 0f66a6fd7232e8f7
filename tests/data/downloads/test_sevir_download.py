import hashlib

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from prediff import InputError
from prediff.cli import app
from prediff.data.downloads.bucket import BLOCK_BYTES
from prediff.data.downloads.sevir import download_sevir
from prediff.data.sevir.archive import SevirArchive

CATALOG = """id,file_name,file_index,img_type,time_utc,pct_missing
S1,vil/a.h5,0,vil,2019-07-13 18:30:00,0
S2,vil/a.h5,1,vil,2018-05-01 12:00:00,0
S3,vil/b.h5,0,vil,2019-09-04 00:55:00,0
S4,vil/b.h5,1,vil,2019-10-01 06:00:00,0
"""
EVENTS = np.random.default_rng(0).integers(0, 255, (4, 48, 48, 49), np.uint8)
TEST_EVENTS = [0, 2, 3]


@pytest.fixture
def bucket(server, tmp_path):
    (server.root / "data/vil").mkdir(parents=True)
    (server.root / "CATALOG.csv").write_text(CATALOG)
    for name, first in (("a", 0), ("b", 2)):
        with h5py.File(server.root / f"data/vil/{name}.h5", "w") as file:
            file["vil"] = EVENTS[first : first + 2]
            file["id"] = np.array([f"S{first + 1}", f"S{first + 2}"], "S")
    server.size = (server.root / "data/vil/a.h5").stat().st_size
    server.copy, server.told = tmp_path / "copy", []
    return server


def fetch(bucket, events=None, **options):
    download_sevir(bucket.copy, "test", events, bucket.url, bucket.told.append, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_busy_server_and_broken_connections_are_outlasted(bucket):
    bucket.refusals = [503, 0, 503, 500, 0, 503]
    bucket.faults = dict.fromkeys((1, 2, 3), lambda body: body[:BLOCK_BYTES])
    fetch(bucket)
    assert contents(bucket.copy) == contents(bucket.root)
    assert sum(bucket.sent[1:]) == 2 * bucket.size


def test_a_second_run_resumes_and_tells_the_size_left(bucket):
    bucket.faults = {1: lambda body: body[:BLOCK_BYTES]} | dict.fromkeys((2, 3, 4), lambda _: b"")
    with pytest.raises(InputError, match=r"a\.h5: .* again to resume"):
        fetch(bucket)
    assert not (bucket.copy / "data/vil/a.h5").exists()
    fetch(bucket)
    fetch(bucket)
    assert bucket.sent[5:] == [bucket.size - BLOCK_BYTES, bucket.size]
    assert bucket.told == [2 * bucket.size, 2 * bucket.size, 0]
    assert contents(bucket.copy) == contents(bucket.root)


@pytest.mark.parametrize("name", ["AmazonS3", "MinIO"])
def test_a_file_that_fails_its_checksum_is_not_kept(bucket, name):
    bucket.name, bucket.faults = name, {2: lambda body: body[::-1]}
    with pytest.raises(InputError, match=r"b\.h5: the download does not match"):
        fetch(bucket)
    assert set(contents(bucket.copy)) == {"CATALOG.csv", "a.h5"}


@pytest.mark.parametrize(
    "etag",
    [
        '"65f1c2aa-37800"',
        'W/"37800-18e3"',
        f'"{hashlib.md5(b"date and size").hexdigest()}"',
        None,
    ],
)
@pytest.mark.parametrize("ranges", [True, False])
def test_a_mirror_whose_etag_is_no_checksum_is_fetched_once(bucket, etag, ranges):
    bucket.name, bucket.etag, bucket.ranges = "nginx", lambda _: etag, ranges
    bucket.faults = {1: lambda body: body[:BLOCK_BYTES]}
    fetch(bucket)
    fetch(bucket)
    assert contents(bucket.copy) == contents(bucket.root)
    assert bucket.told == [2 * bucket.size, 0]


def test_a_file_that_changes_meanwhile_is_not_spliced(bucket):
    def change(body):
        bucket.etag = lambda _: '"newer"'
        return body[:BLOCK_BYTES]

    bucket.faults = {1: change}
    with pytest.raises(InputError, match=r"a\.h5: changed on the server"):
        fetch(bucket)


def test_a_few_events_are_fetched_without_their_files(bucket):
    bucket.faults = {2: lambda body: body[:1]}
    for count in (2, 3):
        line = f"download sevir -o {bucket.copy} --events {count} --url {bucket.url} --yes"
        assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
        archive = SevirArchive(bucket.copy, "sevir", "test")
        fetched = [np.moveaxis(archive.read(event), 0, -1) for event in archive.events]
        np.testing.assert_array_equal(fetched, EVENTS[TEST_EVENTS[:count]])
    assert sum(bucket.sent) < 3.3 * EVENTS[0].nbytes
    fetch(bucket)
    assert contents(bucket.copy) == contents(bucket.root)


@pytest.mark.parametrize("events", [None, 3])
def test_another_file_of_the_same_name_is_only_replaced_on_request(bucket, events):
    mine = bucket.copy / "data/vil/b.h5"
    mine.parent.mkdir(parents=True)
    with h5py.File(mine, "w") as file:
        file["vil"], file["id"] = EVENTS[:2], np.array(["X1", "X2"], "S")
    before = mine.read_bytes()
    with pytest.raises(InputError, match=r"b\.h5: differs"):
        fetch(bucket, events)
    assert mine.read_bytes() == before
    fetch(bucket, events, overwrite=True)
    with h5py.File(mine) as file:
        np.testing.assert_array_equal(file["vil"], EVENTS[2:])

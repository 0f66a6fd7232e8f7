import hashlib

import pytest
from typer.testing import CliRunner

from prediff import InputError
from prediff.cli import app
from prediff.data.downloads import samples
from prediff.data.downloads.samples import NAME, download_samples

FILES = {time: f"radar at {time}".encode() for time in ("0330", "0335", "0340")}


@pytest.fixture
def mirror(server, monkeypatch):
    for time, content in FILES.items():
        (server.root / NAME.format(time)).write_bytes(content)
    checksums = {time: hashlib.sha256(content).hexdigest() for time, content in FILES.items()}
    monkeypatch.setattr(samples, "SHA256_BY_TIME", checksums)
    return server


def test_the_checksums_are_those_of_knmis_files(real_data):
    for time, checksum in samples.SHA256_BY_TIME.items():
        content = (real_data / "formats/knmi" / NAME.format(time)).read_bytes()
        assert hashlib.sha256(content).hexdigest() == checksum


def test_a_busy_server_and_a_broken_connection_are_outlasted(mirror, tmp_path):
    mirror.refusals, mirror.faults = [503, 0, 429, 502], {1: lambda body: body[:3]}
    assert [download_samples(tmp_path / "radar", mirror.url) for _ in range(2)] == [3, 0]
    assert [path.read_bytes() for path in sorted(tmp_path.glob("radar/*"))] == [*FILES.values()]


@pytest.mark.parametrize(
    ("refusals", "faults", "message"),
    [
        ([503] * 7, {}, "0330.h5: the server answers 503"),
        ([404], {}, "0330.h5: the server answers 404"),
        ([], {0: lambda body: body[::-1]}, "0330.h5: the download does not match its checksum"),
        ([], dict.fromkeys(range(3), lambda body: body[:3]), "0330.h5: the connection broke"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_nothing(mirror, tmp_path, refusals, faults, message):
    mirror.refusals, mirror.faults = refusals, faults
    with pytest.raises(InputError, match=message):
        download_samples(tmp_path / "radar", mirror.url)
    assert not (tmp_path / "radar").exists()


def test_an_address_without_a_scheme_is_refused(tmp_path):
    with pytest.raises(InputError, match="No scheme"):
        download_samples(tmp_path, "mirror/radar")


def test_another_file_of_the_same_name_is_only_replaced_on_request(mirror, tmp_path):
    mine = tmp_path / NAME.format("0340")
    mine.write_text("my own")
    line = ["download", "samples", "-o", str(tmp_path), "--url", mirror.url]
    assert "0340.h5: differs" in str(CliRunner().invoke(app, line).exception)
    assert (mine.read_text(), mirror.sent) == ("my own", [])
    assert CliRunner().invoke(app, [*line, "--overwrite"]).exit_code == 0
    assert mine.read_bytes() == FILES["0340"]

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from prediff import InputError, open_radar
from prediff.data.downloads.samples import NAME, download_samples


def test_samples_are_checked_and_cached(real_data, command, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    served, folder = tmp_path / "served", tmp_path / "samples"
    shutil.copytree(real_data / "formats/knmi", served, copy_function=shutil.copyfile)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert (
            "fetched 16 files" in command("download", "samples", "-o", folder, "--url", url).stderr
        )
        assert len(open_radar(folder)) == 16
        (folder / NAME.format("0400")).write_text("damaged")
        assert [download_samples(folder, url) for _ in range(2)] == [1, 0]
        (served / NAME.format("0330")).write_text("tampered with")
        with pytest.raises(InputError, match="checksum"):
            download_samples(tmp_path / "other", url)
        server.shutdown()
    assert not (tmp_path / "other").exists()

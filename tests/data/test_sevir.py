import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import prediff
from prediff import InputError
from prediff.data.downloads.sevir import download_sevir
from prediff.data.sevir import vil
from prediff.data.sevir.archive import SevirArchive
from prediff.data.sevir.catalog import read_catalog
from prediff.evaluation.candidates import load_candidate
from prediff.evaluation.evaluator import evaluate
from prediff.evaluation.sevir import VIL, sevir_task
from prediff.models.folder import load_model

ROWS = [
    ("S1", "vil/a.h5", 0, "vil", "2019-07-13 18:30:00", 0.0),
    ("S2", "vil/a.h5", 1, "vil", "2019-06-01 00:00:00", 0.0),  # the last moment of validation
    ("S3", "vil/a.h5", 2, "vil", "2019-08-02 01:00:00", 0.25),
    ("S4", "vil/a.h5", 3, "vil", "2018-05-01 12:00:00", 0.0),
    ("R5", "vil/b.h5", 0, "vil", "2019-09-04 00:55:00", 0.0),
    ("R6", "vil/b.h5", 1, "vil", "2019-10-01 06:00:00", 0.0),  # twice, so dropped
    ("R6", "vil/b.h5", 2, "vil", "2019-10-01 06:00:00", 0.0),
    ("S3", "vil/b.h5", 3, "vil", "2019-08-02 01:00:00", 0.0),  # its twin is filtered out first
    ("S1", "ir069/a.h5", 0, "ir069", "2019-07-13 18:30:00", 0.0),
]
CATALOG = pd.DataFrame(
    ROWS, columns=["id", "file_name", "file_index", "img_type", "time_utc", "pct_missing"]
)
TEST_EVENTS = [0, 4, 7]


def low_resolution(events):
    count, size = events.shape[:2]
    return events[..., ::2].reshape(count, size // 3, 3, size // 3, 3, 25).max(axis=(2, 4))


def write_archive(root, events, with_ids=True):
    (root / "data/vil").mkdir(parents=True)
    CATALOG.to_csv(root / "CATALOG.csv", index=False)
    for name, part in (("a", slice(0, 4)), ("b", slice(4, 8))):
        with h5py.File(root / f"data/vil/{name}.h5", "w") as file:
            file["vil"] = events[part]
            if with_ids:
                file["id"] = CATALOG["id"][part].to_numpy().astype("S")
    return root


@pytest.fixture(scope="module")
def events():
    storms = [
        prediff.simulate_storm(seed, shape=(48, 48), frames=49, wet_share=0.7) for seed in range(8)
    ]
    return np.moveaxis(np.minimum(1.3 * vil.rain_to_vil(np.array(storms)), 254), 1, -1).astype(
        np.uint8
    )


@pytest.fixture
def root(tmp_path, events):
    return write_archive(tmp_path / "sevir", events)


@pytest.mark.parametrize(
    ("protocol", "ready"), [("sevir", False), ("sevir-lr", False), ("sevir-lr", True)]
)
def test_persistence_matches_a_brute_force_computation(tmp_path, events, protocol, ready):
    stored = low_resolution(events) if ready else events
    task = sevir_task([write_archive(tmp_path, stored, with_ids=not ready)], protocol)
    results = evaluate(task, [load_candidate("persistence", VIL)], tmp_path / "r.json")

    source, context, leads = (
        (events, 13, 12) if protocol == "sevir" else (low_resolution(events), 7, 6)
    )
    pairs = [
        (source[event, :, :, start + context - 1], source[event, :, :, start + context + lead])
        for event in TEST_EVENTS
        for start in (0, leads, 2 * leads)
        for lead in range(leads)
    ]
    forecast, truth = torch.tensor(np.array(pairs)).double().unbind(1)
    scores = results["models"]["persistence"]
    assert (results["windows"], results["events"]) == (9, ["S1", "R5", "S3"])
    assert scores["crps"] == pytest.approx(float((forecast - truth).abs().mean()) / 255, rel=1e-6)
    assert scores["mse"] == pytest.approx(
        float((forecast - truth).square().mean()) / 255**2, rel=1e-6
    )
    for key, size in (("csi_mean", 1), ("csi_mean_pool4", 4), ("csi_mean_pool16", 16)):
        f, o = (torch.nn.functional.max_pool2d(field, size) for field in (forecast, truth))
        csi = [
            int(((f >= t) & (o >= t)).sum()) / int(((f >= t) | (o >= t)).sum())
            for t in vil.THRESHOLDS
        ]
        assert scores[key] == pytest.approx(np.mean(csi), rel=1e-12)


def test_every_code_survives_the_mapping_to_rain():
    codes = np.arange(255, dtype=np.float32)
    assert (np.diff(vil.vil_to_rain(codes)) > 0).all()
    np.testing.assert_array_equal(vil.rain_to_vil(vil.vil_to_rain(codes)), codes)


def test_absent_files_are_named_and_make_a_subset(root, caplog):
    (root / "data/vil/b.h5").unlink()
    task = sevir_task([root], "sevir")
    assert task.window_ids == ["S1_00", "S1_12", "S1_24"]
    assert (task.data["subset"], task.data["absent_files"]) == (True, ["vil/b.h5"])
    assert "1 of the 3 test events are here; absent: vil/b.h5" in caplog.text


def test_a_file_that_contradicts_the_catalogue_is_refused(root):
    CATALOG.replace("R5", "R9").to_csv(root / "CATALOG.csv", index=False)
    with pytest.raises(InputError, match=r"b\.h5: holds R5 where the catalogue has R9"):
        SevirArchive(root, "sevir", "test")


@pytest.mark.parametrize(
    ("date_format", "options"),
    [
        ("%m/%d/%Y %H:%M", {"encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ("%d/%m/%Y %H:%M", {}),
        ("%d.%m.%Y %H:%M", {"sep": ";", "decimal": ","}),
    ],
)
def test_a_catalogue_saved_by_a_spreadsheet_reads_the_same(root, date_format, options):
    saved = CATALOG.assign(time_utc=pd.to_datetime(CATALOG["time_utc"]).dt.strftime(date_format))
    saved.to_csv(root / "saved.csv", index=False, **options)
    assert read_catalog(root / "saved.csv", "all") == read_catalog(root / "CATALOG.csv", "all")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time_utc": "7/3/2019 18:30"}, "day or month first"),
        ({"time_utc": "43659.77"}, "line 2 has the time '43659.77'"),
        ({"img_type": "vil."}, "line 2 has the unknown img_type"),
        ({"file_name": "../../elsewhere.h5"}, "outside the archive"),
    ],
)
def test_an_ambiguous_or_unsafe_catalogue_is_refused(tmp_path, change, message):
    CATALOG.assign(**change).to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_catalog(tmp_path / "c.csv", "all")


def test_the_real_catalogue_gives_the_known_counts(real_data):
    clean, excel = (real_data / f"sevir/CATALOG{end}.csv" for end in ("", "_saved_by_excel"))
    assert [len(read_catalog(clean, split)) for split in ("all", "test")] == [525, 101]
    assert read_catalog(excel, "all") == read_catalog(clean, "all")


def test_the_default_model_runs_on_real_vil_and_is_labelled(real_data, command, tmp_path):
    files = sorted(real_data.glob("sevir/vil_*.npy"))
    result = command(
        "evaluate", *files, "--protocol", "sevir", "--members", 4, "-o", tmp_path / "r.json"
    )
    assert "default (not trained on SEVIR)" in result.stdout, result.stderr
    assert "subset" in result.stdout
    models = json.loads((tmp_path / "r.json").read_text())["models"]
    assert models["default"]["crps"] < 0.8 * models["persistence"]["crps"]


def test_the_same_windows_serve_training(root, events, tmp_path):
    runs = SevirArchive(root, "sevir", "train").runs()
    frames = runs[1].series.read(runs[1].positions)[0]
    np.testing.assert_array_equal(
        vil.rain_to_vil(frames), np.moveaxis(events[3, ..., 12:37], -1, 0)
    )
    config = prediff.load_config(
        "tiny", ["data.protocol=sevir", "minutes=1e-6", "data.pool_windows=2"]
    )
    prediff.train(config, root, tmp_path / "model")
    assert "validation_loss" in load_model(tmp_path / "model")[1].training["stages"]["denoiser"]
    assert "note" not in load_candidate(str(tmp_path / "model"), VIL).about


@pytest.fixture
def bucket(root, monkeypatch):
    """Serves `root` on loopback as S3 does. `faults` maps a GET's number to what goes wrong."""
    monkeypatch.setenv("no_proxy", "*")
    part_size = 100_000

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, _, query = self.path.partition("?")
            content = (root / name[1:]).read_bytes()
            parts = [
                hashlib.md5(content[i : i + part_size]) for i in range(0, len(content), part_size)
            ]
            joined = hashlib.md5(b"".join(part.digest() for part in parts)).hexdigest()
            etag = f"{joined}-{len(parts)}" if len(parts) > 1 else parts[0].hexdigest()
            first, last = map(
                int, self.headers.get("Range", f"bytes=0-{len(content) - 1}")[6:].split("-")
            )
            body = content[:part_size] if query else content[first : last + 1]
            self.send_response(206 if query or "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{etag}"')
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            body = server.faults.pop(len(server.sent), bytes)(body)
            server.sent.append(len(body))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent, server.faults, server.url = [], {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_tells_its_size_resumes_and_verifies(bucket, root, tmp_path):
    copy, told = tmp_path / "copy", []
    size = (root / "data/vil/a.h5").stat().st_size
    bucket.faults = {1: lambda body: body[:1000], 3: lambda body: body[::-1]}
    with pytest.raises(InputError, match="again to resume"):
        download_sevir(copy, "test", None, bucket.url, told.append)
    assert not (copy / "data/vil/a.h5").exists()
    with pytest.raises(InputError, match=r"b\.h5: the download does not match"):
        download_sevir(copy, "test", None, bucket.url, told.append)
    for _ in range(2):
        download_sevir(copy, "test", None, bucket.url, told.append)
    assert bucket.sent[1:] == [1000, size - 1000, size, size]
    assert told == [2 * size, 2 * size, size, 0]
    for name in ("a.h5", "b.h5"):
        assert (copy / "data/vil" / name).read_bytes() == (root / "data/vil" / name).read_bytes()


def test_a_few_events_are_fetched_without_their_files(bucket, command, events, tmp_path):
    for count in (2, 3):
        result = command(
            "download",
            "sevir",
            "-o",
            tmp_path / "copy",
            "--events",
            count,
            "--url",
            bucket.url,
            "--yes",
        )
        assert "MB to fetch" in result.stderr
        archive = SevirArchive(tmp_path / "copy", "sevir", "test")
        fetched = [np.moveaxis(archive.read(event), 0, -1) for event in archive.events]
        np.testing.assert_array_equal(fetched, events[TEST_EVENTS[:count]])
    assert sum(bucket.sent) < 3.3 * events[0].nbytes

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from typer.testing import CliRunner

import prediff
from prediff import InputError
from prediff.cli import app
from prediff.data.sevir import vil
from prediff.data.sevir.archive import SevirArchive
from prediff.data.sevir.catalog import read_catalog
from prediff.evaluation.api import evaluate
from prediff.evaluation.candidates import load_candidates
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
    root = write_archive(tmp_path, stored, with_ids=not ready)
    named = None if ready or protocol == "sevir" else protocol  # Otherwise the files tell.
    evaluate(root, "persistence", protocol=named, output=tmp_path / "r.json")
    results = json.loads((tmp_path / "r.json").read_text())
    assert results["protocol"]["name"] == protocol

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


@pytest.mark.parametrize("protocol", ["sevir", "sevir-lr"])
def test_no_context_that_is_handed_out_holds_a_frame_that_is_scored(root, tmp_path, protocol):
    arguments = ["evaluate", str(root), "--protocol", protocol, "--contexts", "-o", str(tmp_path)]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    handed_out = sorted(tmp_path.glob("*.nc"))
    assert [path.stem for path in handed_out] == ["R5_00", "S1_00", "S3_00"]
    frames = {
        frame.tobytes()
        for path in handed_out
        for frame in xr.load_dataarray(path, engine="netcdf4").values
    }
    task = sevir_task([root], protocol)
    revealed = {
        window.id
        for event in task.events
        for window in event.windows()
        if any(frame.tobytes() in frames for frame in window.truth)
    }
    assert not revealed


@pytest.mark.parametrize("units", ["", "mm/h", "kg m-2"])
def test_saved_netcdf_is_scored_as_codes_and_each_file_is_read_once(
    root, tmp_path, monkeypatch, units
):
    for event in sevir_task([root], "sevir-lr").events[:1]:
        for window in event.windows():
            times = window.context.time.values[-1] + window.step * np.arange(1, 7)
            codes = window.context[[-1] * 6].assign_coords(time=times)
            mass = np.exp((codes - 83.9) / 38.9).where(codes > 18, np.maximum(codes - 2, 0) / 90.66)
            field = {"": codes, "mm/h": vil.vil_to_rain(codes), "kg m-2": mass}[units]
            field.assign_attrs(units=units).to_netcdf(tmp_path / f"{window.id}.nc")
    opened, open_dataset = [], xr.open_dataset
    monkeypatch.setattr(
        xr, "open_dataset", lambda path, **k: opened.append(path) or open_dataset(path, **k)
    )
    scores = evaluate(
        root, "persistence", protocol="sevir-lr", forecasts=tmp_path, windows="all", limit=3
    )
    still, saved = scores["crps"].values
    # In kg/m2 the lowest codes are all 0.
    assert saved == pytest.approx(still, rel=0.02 if units == "kg m-2" else 1e-6)
    assert len(opened) == len(set(opened)) == scores.windows == 3


def test_sevir_is_restricted_to_dates_by_the_catalogue(root):
    scores = evaluate(root, "persistence", dates=["2019-07-13", "2019-09-04"], protocol="sevir-lr")
    # R5 is centred on 00:55, so its first two windows begin on the day before.
    assert (scores["event"].values.tolist(), scores.windows) == (["S1", "R5"], 4)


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


def test_the_default_model_runs_on_real_vil_and_is_labelled(real_data, tmp_path):
    files = sorted(real_data.glob("sevir/vil_*.npy"))
    arguments = [
        "evaluate",
        *files,
        "--protocol",
        "sevir",
        "--members",
        4,
        "-o",
        tmp_path / "r.json",
    ]
    result = CliRunner().invoke(app, list(map(str, arguments)))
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
    assert "note" not in load_candidates(tmp_path / "model", VIL)[0].about

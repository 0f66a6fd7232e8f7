"""Time scoring beside `scores` and reading SEVIR beside h5py, and measure the evaluator's memory.

python scripts/benchmark_evaluation.py

The forecasts and the archive, which has SEVIR's layout and size of event, are simulated.
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from benchmark_speed import median_seconds, run_command

from prediff import simulate_storm
from prediff.data.sevir import vil
from prediff.data.sevir.archive import SevirArchive

EVENTS = 20


def write_archive(root: Path) -> Path:
    codes = vil.rain_to_vil(simulate_storm(shape=(384, 384), frames=49).values).astype(np.uint8)
    ids = [f"S{index}" for index in range(EVENTS)]
    (root / "data").mkdir()
    with h5py.File(root / "data/vil.h5", "w") as file:
        file["id"] = np.array(ids, "S")
        stored = file.create_dataset("vil", (EVENTS, 384, 384, 49), np.uint8)
        for index in range(EVENTS):
            stored[index] = np.moveaxis(codes, 0, -1)
    shared = {
        "file_name": "vil.h5",
        "img_type": "vil",
        "time_utc": "2019-07-01 00:00:00",
        "pct_missing": 0,
    }
    pd.DataFrame({"id": ids, "file_index": range(EVENTS), **shared}).to_csv(
        root / "CATALOG.csv", index=False
    )
    return root / "data/vil.h5"


def time_reading(root: Path, path: Path) -> None:
    def plain() -> None:
        with h5py.File(path) as file:
            for index in range(EVENTS):
                file["vil"][index]

    def windows(archive: SevirArchive) -> None:
        for codes in map(archive.read, archive.events):
            for window in archive.layout.windows():
                codes[window.start : window.stop]

    floor = median_seconds(plain, 9)
    print(f"h5py, {EVENTS} events: {floor:.3f} s")
    for protocol in ("sevir", "sevir-lr"):
        archive = SevirArchive(root, protocol, "test")
        seconds = median_seconds(lambda archive=archive: windows(archive), 9)
        print(f"{protocol} windows as stored codes: {seconds:.3f} s, {seconds / floor:.2f}x")


def time_scores() -> None:
    import scores

    from prediff.verification import Contingency, Crps, all_scores, verify

    observed, *members = (simulate_storm(seed, shape=(384, 384), frames=12) for seed in range(21))
    forecast, thresholds = xr.concat(members, "realization"), (0.1, 0.5, 1, 2, 5, 10)

    def their_counts() -> None:
        for field in (forecast, forecast.mean("realization")):
            for threshold in thresholds:
                operator = scores.categorical.ThresholdEventOperator(
                    default_event_threshold=threshold
                )
                operator.make_contingency_manager(field, observed).critical_success_index()

    def their_crps() -> None:
        scores.probability.crps_for_ensemble(forecast, observed, "realization", method="fair")

    for label, score, theirs in (
        ("CRPS", Crps(), their_crps),
        ("contingency", Contingency(thresholds), their_counts),
    ):
        ours, peer = (
            median_seconds(lambda score=score: verify(forecast, observed, [score]), 3),
            median_seconds(theirs, 1),
        )
        print(
            f"{label}, 20x12x384x384: {ours:.3f} s against {peer:.2f} s, {peer / ours:.0f}x faster"
        )
    seconds = median_seconds(lambda: verify(forecast, observed, all_scores(thresholds)), 3)
    print(f"every score: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        path = write_archive(root)
        for limit in (6, 60):
            arguments = ("--protocol", "sevir", "--model", "persistence", "--limit", limit)
            gigabytes = run_command("evaluate", root, "-o", root / "r.json", *arguments)
            print(f"evaluate, {limit} windows: {gigabytes:.2f} GB")
        time_reading(root, path)
    time_scores()

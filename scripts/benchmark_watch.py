"""Measure how soon `prediff watch` answers a new file, and whether its memory stays flat.

python scripts/benchmark_watch.py latency [--size 512] [--members 20] [--frames 7]
python scripts/benchmark_watch.py memory [--size 64] [--members 4] [--cycles 500]

Both feed it a simulated storm, one NetCDF file every five minutes of radar time. `latency` runs the
command, and times from a file's arrival to its forecast, and to the end of the whole cycle.
`memory` injects a fault in every other cycle. Run it on a quiet machine, on Linux or macOS.
"""

import argparse
import logging
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import prediff
from prediff.geometry.grid import Grid
from prediff.operations.outputs import OutputFolder
from prediff.operations.watcher import Watcher, WatchSettings

STEP = np.timedelta64(5, "m")
STORM_FRAMES = 24
FAULTS = ("half-written", "damaged", "late", "missing", "full disk", "restart")


class Feed:
    """Radar files of a storm that plays forwards and backwards without end."""

    def __init__(self, folder: Path, size: int) -> None:
        storm = prediff.simulate_storm(0, shape=(size, size), frames=STORM_FRAMES, wet_share=0.5)
        projection = "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
        grid = Grid.from_corner(-500 * size, 500 * size, (1000, 1000), (size, size), projection)
        self.storm = storm.assign_coords(grid.coords).assign_attrs(grid_mapping="crs")
        self.folder = folder
        folder.mkdir()

    def time(self, number: int) -> np.datetime64:
        return self.storm["time"].values[0].astype("datetime64[s]") + number * STEP

    def path(self, number: int) -> Path:
        return self.folder / self.time(number).item().strftime("radar_%Y%m%d%H%M.nc")

    def content(self, number: int) -> bytes:
        turn = STORM_FRAMES - 1
        frame = self.storm[[turn - abs(number % (2 * turn) - turn)]]
        draft = self.folder.with_name("draft.nc")
        frame.assign_coords(time=[self.time(number)]).to_netcdf(draft)
        return draft.read_bytes()

    def deliver(self, number: int) -> None:
        self.path(number).write_bytes(self.content(number))


def latency(folder: Path, options: argparse.Namespace) -> None:
    feed, outputs = Feed(folder / "radar", options.size or 512), OutputFolder(folder / "live")
    for number in range(4):
        feed.deliver(number)
    members = options.members or 20
    line = "watch", feed.folder, "-o", outputs.path, "--members", members, "--model", options.model
    watch = subprocess.Popen([sys.executable, "-m", "prediff", *map(str, line), "--lonlat", "5,52"])

    def wait_for(done: Callable[[], bool]) -> float:
        deadline = time.perf_counter() + 300
        while not done():
            if watch.poll() is not None or time.perf_counter() > deadline:
                sys.exit("prediff watch ended or made no progress")
            time.sleep(0.01)
        return time.perf_counter()

    def is_scored(number: int) -> bool:
        """The forecast from the frame before is the last to be scored in a cycle."""
        row = f"{feed.time(number - 1)}Z,5,"
        return outputs.scores.exists() and row in outputs.scores.read_text()

    timings = []
    try:
        wait_for(outputs.viewer.exists)
        for number in range(4, 4 + options.frames):
            content = feed.content(number)
            time.sleep(1)
            arrival = time.perf_counter()
            feed.path(number).write_bytes(content)
            forecast = wait_for(outputs.forecast(feed.time(number)).exists)
            cycle = wait_for(lambda: is_scored(number))  # noqa: B023
            timings.append((forecast - arrival, cycle - arrival))
    finally:
        watch.terminate()
        watch.wait()
    size = feed.storm.sizes["x"]
    print(f"{size}x{size}, {members} members, 12 leads, {options.frames} simulated frames")
    for name, seconds in zip(("forecast", "whole cycle"), zip(*timings, strict=True), strict=True):
        print(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def memory(folder: Path, options: argparse.Namespace) -> None:
    logging.getLogger("prediff").setLevel(logging.CRITICAL)
    feed, forecaster = (
        Feed(folder / "radar", options.size or 64),
        prediff.load_forecaster(options.model),
    )
    settings = WatchSettings(options.members or 4, options.lead, places={"centre": (0, 0)}, keep=12)
    watcher = Watcher(forecaster, [feed.folder], folder / "live", settings)
    process, megabytes, handles, made = psutil.Process(), [], [], set()
    for number in range(3):
        feed.deliver(number)
    for number in range(3, 3 + options.cycles):
        fault = None if number % 2 else FAULTS[number // 2 % len(FAULTS)]
        content, path = feed.content(number), feed.path(number)
        if fault in ("half-written", "damaged"):
            path.write_bytes(content[: len(content) // 2])
            watcher.cycle()
        if fault not in ("damaged", "late", "missing"):
            path.write_bytes(content)
        if fault == "full disk":
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
            watcher.cycle()
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        if fault == "restart":
            watcher = Watcher(forecaster, [feed.folder], folder / "live", settings)
        watcher.cycle()
        if number % 2 and FAULTS[(number - 1) // 2 % len(FAULTS)] == "late":
            feed.deliver(number - 1)
            watcher.cycle()
        if watcher.faults:
            sys.exit(f"cycle {number} did not recover: {watcher.faults}")
        feed.path(number - 100).unlink(missing_ok=True)
        made |= watcher.folder.forecasts().keys()
        megabytes.append(process.memory_info().rss / 1e6)
        handles.append(process.num_fds())
    print(f"{options.cycles} cycles, {len(made)} forecasts; faults in turn: {', '.join(FAULTS)}")
    for name, values in (("memory (MB)", megabytes), ("open files", handles)):
        fifths = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(values, 5))
        print(f"{name}, median of each fifth: {fifths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["latency", "memory"])
    parser.add_argument("--size", type=int, help="pixels a side")
    parser.add_argument("--members", type=int)
    parser.add_argument("--model", default="default")
    parser.add_argument("--frames", type=int, default=7, help="for latency")
    parser.add_argument("--cycles", type=int, default=500, help="for memory")
    parser.add_argument("--lead", type=float, default=15, help="for memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (latency if options.part == "latency" else memory)(Path(folder), options)


if __name__ == "__main__":
    main()

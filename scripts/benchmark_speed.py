"""Time the whole `prediff nowcast` command beside the computation alone of pysteps STEPS.

python scripts/benchmark_speed.py RADAR_FILE [--at TIME] [--size 512] [--repeats 3]

The file's last frames are cut to a central square, and both make 20 members and 12 leads.
Run it on a quiet machine, on Linux or macOS.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

MEMBERS, LEADS = 20, 12


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def run_command(*arguments: object) -> float:
    """Run `prediff` and return its peak memory in GB."""
    process = subprocess.Popen(
        [sys.executable, "-m", "prediff", *map(str, arguments)],
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"prediff {arguments} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("radar", type=Path)
    parser.add_argument("--at")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    import prediff
    from prediff.nowcast.reading import read_input
    from prediff.nowcast.steps import Steps

    radar = prediff.open_radar(options.radar, at=options.at, last=4)
    top, left = ((length - options.size) // 2 for length in radar.shape[1:])
    radar = radar[:, top : top + options.size, left : left + options.size]
    inputs = read_input(radar, 4)
    lead, seconds = LEADS * inputs.step_minutes, {}

    # Commands come first: a child's peak memory counts what its parent held when it was forked.
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "radar.nc"), Path(folder, "forecast.nc")
        radar.to_netcdf(source)
        for precision in ("auto", "float32"):
            command = partial(
                run_command,
                "nowcast",
                source,
                "-o",
                output,
                "--lead",
                lead,
                "--precision",
                precision,
            )
            gigabytes = command()
            size = f"{gigabytes:.2f} GB, {output.stat().st_size / 1e6:.0f} MB file"
            label = f"prediff nowcast, {precision} ({size})"
            seconds[label] = median_seconds(command, options.repeats)
    for precision in ("auto", "float32"):
        model = prediff.Nowcaster.from_pretrained(precision=precision)
        seconds[f"Nowcaster.forecast, loaded, {precision}"] = median_seconds(
            partial(model.forecast, radar, MEMBERS, lead), options.repeats
        )

    Steps().whole_members(inputs, 1, 1, 0)  # Its imports are not part of its computation.
    gc.freeze()  # Nor is a search of them for garbage.
    steps = {
        f"STEPS' computation, {workers} workers": median_seconds(
            partial(Steps(workers).whole_members, inputs, MEMBERS, LEADS, 0),
            options.repeats,
        )
        for workers in sorted({1, 2, os.cpu_count() or 1})
    }
    print(f"{radar.shape[1:]} pixels, {MEMBERS} members, {LEADS} leads, {os.cpu_count()} cores")
    for label, value in (steps | seconds).items():
        print(f"{label:55} {value:6.2f} s {min(steps.values()) / value:5.1f}x")


if __name__ == "__main__":
    main()

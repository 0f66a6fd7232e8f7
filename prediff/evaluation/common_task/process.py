"""Starts an entry's process, puts requests to it, and holds it to its limits."""

import json
import os
import select
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from prediff.errors import InputError
from prediff.evaluation.common_task import runner
from prediff.evaluation.common_task.entries import Status, Submission
from prediff.evaluation.exchange import save_context
from prediff.evaluation.request import Request
from prediff.evaluation.task import Task

# An entry sees only these of the referee's variables.
PASSED_ON = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "CUDA_VISIBLE_DEVICES"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
)
POLL_SECONDS = 0.05
START_SECONDS = 300


@dataclass(frozen=True)
class Limits:
    """What one entry may use: seconds for all its forecasts, and gigabytes at any moment."""

    seconds: float = 600
    gigabytes: float = 4

    def __post_init__(self) -> None:
        if not (0 < self.seconds <= 1e7 and 0 < self.gigabytes <= 1e5):
            raise InputError("the limits must be above 0, and at most 1e7 seconds and 1e5 GB")


class EntryFailure(Exception):
    """An entry gave no forecast, through its own fault."""

    def __init__(self, status: Status, error: str) -> None:
        super().__init__(error)
        self.status = status


class EntryProcess:
    """A running entry. `seconds` is the time that it has taken over requests."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path, limits: Limits) -> None:
        self._process, self._folder, self._limits, self.seconds = process, folder, limits, 0.0

    def predict(self, request: Request) -> np.ndarray:
        """The entry's answer, mapped and unread, since its shape is not checked yet."""
        save_context(request.context, request.leads, self._folder / runner.CONTEXT_FILE)
        message = {key: value for key, value in vars(request).items() if key != "context"}
        left, started = self._limits.seconds - self.seconds, time.monotonic()
        try:
            self.exchange(message | {"seconds_left": max(left, 0)}, left)
        finally:
            self.seconds += time.monotonic() - started
        forecast = np.load(answer := self._folder / runner.FORECAST_FILE, mmap_mode="r")
        answer.unlink()
        return forecast

    def exchange(self, message: dict[str, Any], seconds: float) -> None:
        """Send a message, and wait for word that it was dealt with."""
        process: Any = self._process
        deadline = time.monotonic() + seconds
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(message).encode() + b"\n")
        while True:
            answered = select.select([process.stdout], [], [], POLL_SECONDS)[0]
            if self._gigabytes() > self._limits.gigabytes:
                raise EntryFailure(Status.OUT_OF_MEMORY, f"took over {self._limits.gigabytes:g} GB")
            if answered and (line := process.stdout.readline()):
                break
            time.sleep(POLL_SECONDS * bool(answered))  # A closed pipe is always ready.
            if time.monotonic() > deadline:
                raise EntryFailure(Status.TIMED_OUT, f"took over {self._limits.seconds:g} s")
            if (code := process.poll()) is not None:
                how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                raise EntryFailure(Status.CRASHED, f"its process ended: {how}")
        if reply := json.loads(line):
            raise EntryFailure(Status(reply["status"]), reply["error"])

    def stop(self) -> None:
        """Kill the process and all that it started."""
        for member in self._family():
            with suppress(psutil.Error):
                member.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _gigabytes(self) -> float:
        total = 0
        for member in self._family():
            with suppress(psutil.Error):
                total += member.memory_info().rss
        return total / 1e9

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            parent = psutil.Process(self._process.pid)
            return [parent, *parent.children(recursive=True)]
        return []


@contextmanager
def started(
    entry: Submission, source: Path, task: Task, limits: Limits, log: Path
) -> Iterator[EntryProcess]:
    """Run an entry in an empty temporary folder, with what it prints going to `log`."""
    with tempfile.TemporaryDirectory(prefix="prediff-entry-", ignore_cleanup_errors=True) as home:
        if not source.exists():
            raise EntryFailure(Status.INVALID, f"{entry.source} is gone from the contest's folder")
        if entry.function:
            shutil.copy(source, home)
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        environment |= {"HOME": home, "TMPDIR": home, "PYTHONUSERBASE": site.getuserbase()}
        with (
            log.open("wb") as printed,
            subprocess.Popen(
                # -P keeps an entry named like a library from hiding that library.
                [sys.executable, "-PBu", "-m", runner.__name__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                cwd=home,
                env=environment,
                start_new_session=True,
            ) as process,
        ):
            running = EntryProcess(process, Path(home), limits)
            setup = {
                "name": entry.name,
                "source": source.name if entry.function else str(source.resolve()),
                "function": entry.function,
                "protocol": task.protocol["name"],
                "window_ids": [] if entry.function else task.window_ids,
                "largest_file": int(limits.gigabytes * 1e9),
            }
            try:
                try:
                    running.exchange(setup, START_SECONDS)
                except EntryFailure as error:  # None of the entry's code has run yet.
                    raise InputError(f"{log}: no entry can start ({error})") from error
                yield running
            finally:
                running.stop()

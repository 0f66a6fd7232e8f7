"""Keeps each scored window on disk, so that a run can resume and processes can share work."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.evaluation.request import Candidate
from prediff.evaluation.tally import Record


def journal_folder(output: Path) -> Path:
    """Where the run that writes `output` keeps its windows."""
    output = output.resolve()
    return output.with_name(f".{output.name}.partial")


class Journal:
    """One file for each candidate and window, named by everything that could change its scores."""

    def __init__(self, output: Path, settings: list[Any]) -> None:
        self.output, self.folder, self._settings = output, journal_folder(output), settings

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The folder goes if the block succeeds or nothing was scored."""
        lock = FileLock(self.folder / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"{self.output}: another run is writing it; wait, or use another name"
            ) from error
        except OSError as error:
            raise InputError(f"{self.output}: cannot be written ({error.strerror})") from error
        finished = False
        try:
            yield
            finished = True
        finally:
            if finished or not any(self.folder.glob("*.npz")):
                shutil.rmtree(self.folder, ignore_errors=True)
            lock.release()

    def holds(self, candidate: Candidate, window_id: str, checksum: np.ndarray) -> bool:
        """Whether the window was scored already, on the same frames."""
        if not (path := self._path(candidate, window_id)).exists():
            return False
        with np.load(path) as stored:
            return bool(stored["checksum"] == checksum)

    def read(self, candidate: Candidate, window_id: str) -> Record:
        if not (path := self._path(candidate, window_id)).exists():
            raise InputError(
                f"{self.folder}: lacks {window_id}; all processes must see this folder"
            )
        with np.load(path) as stored:
            return dict(stored)

    def write(self, candidate: Candidate, window_id: str, record: Record) -> None:
        with atomic_write(self._path(candidate, window_id)) as path:
            np.savez_compressed(path, allow_pickle=False, **record)

    def _path(self, candidate: Candidate, window_id: str) -> Path:
        key = json.dumps([self._settings, candidate.name, candidate.about, window_id], default=str)
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"

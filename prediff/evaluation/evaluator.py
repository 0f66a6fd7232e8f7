"""Runs candidates on a task. Each scored window is kept on disk, to resume and to share work."""

import hashlib
import json
import shutil
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.evaluation.candidates import Candidate, Request
from prediff.evaluation.results import Record, compile_results
from prediff.evaluation.task import Task, Window
from prediff.progress import progress_bar
from prediff.verification import EnsembleMetric, all_scores

EXAMPLE_PIXELS = 128


def evaluate(
    task: Task, candidates: Sequence[Candidate], output: Path, *, members: int = 20, seed: int = 0
) -> dict[str, Any] | None:
    """Write the results file. The first process returns its contents, and the others None."""
    names = [candidate.name for candidate in candidates]
    if len(set(names)) < len(names):
        raise InputError(f"two models have the same name among {', '.join(names)}")
    journal = _Journal(
        output, [version("prediff"), task.protocol, task.lead_minutes, members, seed]
    )
    state = PartialState(cpu=not torch.cuda.is_available())
    events = task.events[state.process_index :: state.num_processes]
    example = task.window_ids[len(task.window_ids) // 2]
    with progress_bar("events") as show:
        for done, event in enumerate(events):
            for window in event.windows():
                checksum = _checksum(window)
                for candidate in candidates:
                    if journal.holds(candidate, window.id, checksum):
                        continue
                    record = {"checksum": checksum}
                    if window.usable:
                        record |= _judge(
                            task, candidate, window, members, seed, window.id == example
                        )
                    journal.write(candidate, window.id, record)
            show((done + 1) / len(events))
    state.wait_for_everyone()
    if not state.is_main_process:
        return None
    results = compile_results(task, candidates, journal.read, members, seed)
    with atomic_write(output) as path:
        path.write_text(json.dumps(results, allow_nan=False) + "\n")
    shutil.rmtree(journal.folder)
    return results


def ask(candidate: Candidate, window: Window, members: int, seed: int) -> np.ndarray:
    """The candidate's (member, lead, y, x). Its seed depends on the window, not on the order."""
    own_seed = int.from_bytes(hashlib.sha256(f"{seed}/{window.id}".encode()).digest()[:4])
    request = Request(window.id, window.context.copy(), len(window.truth), members, own_seed)
    answer = candidate.predict(request)
    if isinstance(answer, torch.Tensor):
        answer = answer.detach().float().cpu()
    forecast = np.asarray(answer, np.float32)
    if forecast.shape[-3:] != window.truth.shape or forecast.ndim > 4 or not forecast.size:
        raise InputError(
            f"{candidate.name}: its forecast for {window.id} is shaped {forecast.shape}, "
            f"not (member, lead, y, x) ending in {window.truth.shape}"
        )
    return forecast.reshape(-1, *window.truth.shape)


def _judge(
    task: Task, candidate: Candidate, window: Window, members: int, seed: int, with_maps: bool
) -> Record:
    started = time.perf_counter()
    forecast = ask(candidate, window, members, seed)
    seconds = time.perf_counter() - started

    quantity = task.quantity
    latest = quantity.for_scoring(window.context.values[-1])
    truth = np.where(np.isfinite(latest), quantity.for_scoring(window.truth), np.nan)
    forecast = quantity.for_scoring(forecast)
    # The data alone decide which pixels count. To withhold a value is to forecast no rain.
    withheld = ~np.isfinite(forecast)
    forecast[withheld] = 0
    scores = all_scores(
        [t / quantity.scale for t in quantity.thresholds], quantity.data_range / quantity.scale
    )
    metric = EnsembleMetric(scores, len(forecast), len(task.lead_minutes))
    metric.update(forecast, truth, task.slots(window))
    record = metric.sums() | {
        "members": np.asarray(len(forecast)),
        "seconds": np.asarray(seconds),
        "withheld": np.asarray(np.count_nonzero(withheld & np.isfinite(truth)) / len(forecast)),
    }
    if with_maps:
        every = -(-max(latest.shape) // EXAMPLE_PIXELS)
        last = np.where(np.isfinite(latest), forecast[:, -1], np.nan)
        rows = 1 if window.context["y"][0] > window.context["y"][-1] else -1
        maps = np.stack([latest, truth[-1], last.mean(0), last.std(0)])
        record["maps"] = maps[:, :: rows * every, ::every]
    return record


def _checksum(window: Window) -> np.ndarray:
    digest = hashlib.sha256()
    for frames in (window.context.values, window.truth):
        digest.update(np.nan_to_num(frames, nan=-1).tobytes())
    return np.asarray(digest.hexdigest())


class _Journal:
    """One file for each candidate and window, named by everything that could change its scores."""

    def __init__(self, output: Path, settings: list[Any]) -> None:
        self.folder, self._settings = output.with_name(f".{output.name}.partial"), settings

    def holds(self, candidate: Candidate, window_id: str, checksum: np.ndarray) -> bool:
        exists = self._path(candidate, window_id).exists()
        return exists and bool(self.read(candidate, window_id)["checksum"] == checksum)

    def read(self, candidate: Candidate, window_id: str) -> Record:
        with np.load(self._path(candidate, window_id)) as stored:
            return dict(stored)

    def write(self, candidate: Candidate, window_id: str, record: Record) -> None:
        with atomic_write(self._path(candidate, window_id)) as path:
            np.savez_compressed(path, allow_pickle=False, **record)

    def _path(self, candidate: Candidate, window_id: str) -> Path:
        key = json.dumps([self._settings, candidate.about, window_id]).encode()
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"

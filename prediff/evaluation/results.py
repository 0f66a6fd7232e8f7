"""The results file: scores from summed statistics, with intervals from a bootstrap over events."""

import hashlib
import json
import os
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from prediff.errors import InputError
from prediff.evaluation.candidates import Candidate
from prediff.evaluation.task import Task
from prediff.verification import INTERVALS, WAVELENGTHS, all_scores
from prediff.verification.comparison import Statistics
from prediff.verification.metric import finish

Record = dict[str, np.ndarray]
FORMAT_VERSION = 1
HEADLINES = {
    "crps": "CRPS",
    "csi_mean": "CSI-M",
    "rmse": "RMSE",
    "mean_error": "Mean error",
    "coverage_90": "90% coverage",
}
HEADLINE_SCORES = 4  # They come from the first so many of `all_scores`.
RESAMPLES = 1000
MAP_NAMES = ("context", "truth", "mean", "spread")
_TOO_LONG_BY_LEAD = ("reliability", "reliability_count", "rank_histogram")


class _Tally:
    """One candidate's records, added up in the task's order, which makes the sums repeatable."""

    def __init__(
        self, task: Task, candidate: Candidate, read: Callable[[Candidate, str], Record]
    ) -> None:
        self.sums: Statistics = {}
        self.skipped: list[str] = []
        self.digest, self.maps, sizes = hashlib.sha256(), None, set()
        by_event: list[Statistics] = []
        headline = tuple(f"score{index}_" for index in range(HEADLINE_SCORES))
        for event in task.events:
            by_event.append({})
            for window_id in event.window_ids:
                record = read(candidate, window_id)
                self.digest.update(str(record.pop("checksum")).encode())
                if not record:
                    self.skipped.append(window_id)
                    continue
                self.maps = record.pop("maps", self.maps)
                sizes.add(int(record.pop("members")))
                if len(sizes) > 1:
                    raise InputError(
                        f"{candidate.name}: the number of members changes at {window_id}"
                    )
                _add(self.sums, record)
                _add(
                    by_event[-1], {k: v.sum(0) for k, v in record.items() if k.startswith(headline)}
                )
        if not sizes:
            raise InputError("every window has a context frame without data")
        (self.members,), model = sizes, next(filter(None, by_event))
        self._by_event = {
            name: np.stack([sums.get(name, 0 * value) for sums in by_event])
            for name, value in model.items()
        }

    def headlines(self, weights: np.ndarray) -> Statistics:
        """The headline scores for each row of weights (row, event)."""
        sums = {name: np.tensordot(weights, values, 1) for name, values in self._by_event.items()}
        values = finish(all_scores()[:HEADLINE_SCORES], sums)
        return {name: values[name] for name in HEADLINES}


def compile_results(
    task: Task,
    candidates: Sequence[Candidate],
    read: Callable[[Candidate, str], Record],
    members: int,
    seed: int,
) -> dict[str, Any]:
    tallies = {candidate.name: _Tally(task, candidate, read) for candidate in candidates}
    first, count = next(iter(tallies.values())), len(task.events)
    windows = len(task.window_ids) - len(first.skipped)
    # Every model gets the same resampled events, so that differences are paired.
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    resampled = {name: tally.headlines(weights * (count > 1)) for name, tally in tallies.items()}

    models = {}
    for candidate in candidates:
        tally = tallies[candidate.name]
        seconds, withheld = tally.sums.pop("seconds"), tally.sums.pop("withheld")
        overall = finish(all_scores(), {name: sums.sum(0) for name, sums in tally.sums.items()})
        by_lead = finish(all_scores(), tally.sums)
        models[candidate.name] = {
            **overall,
            "seconds": seconds / windows if candidate.timed else None,
            "members": tally.members,
            "withheld_share": withheld / max(int(overall["pixels"]), 1),
            **candidate.about,
            "intervals": {
                name: _interval(values) for name, values in resampled[candidate.name].items()
            },
            "differences": {},
            "by_lead": {name: v for name, v in by_lead.items() if name not in _TOO_LONG_BY_LEAD},
            "by_factor": _by_factor(task, tally),
            "maps": None
            if tally.maps is None
            else dict(zip(MAP_NAMES, tally.maps.astype(float).round(3), strict=True)),
        }
    for one, other in permutations(models, 2):
        models[one]["differences"][other] = {
            name: _interval(resampled[one][name] - resampled[other][name]) for name in HEADLINES
        }
    quantity = task.quantity
    protocol = task.protocol | {
        "units": quantity.units,
        "thresholds": quantity.thresholds,
        "floor": quantity.floor,
        "lead_minutes": task.lead_minutes,
        "pixels": "observed at the start and at the lead; a missing forecast counts as 0",
    }
    return _plain(
        {
            "format_version": FORMAT_VERSION,
            "prediff_version": version("prediff"),
            "protocol": protocol,
            "data": task.data
            | {"checksum": first.digest.hexdigest(), "skipped_windows": first.skipped},
            "events": [event.id for event in task.events],
            "windows": windows,
            "members": members,
            "seed": seed,
            "hardware": _hardware(),
            "axes": {"intervals": INTERVALS, "wavelengths": WAVELENGTHS},
            "models": models,
        }
    )


def read_results(path: Path) -> dict[str, Any]:
    try:
        results = json.loads(path.read_bytes())
        stored, _, _ = (
            results.get("format_version", FORMAT_VERSION),
            results["protocol"]["name"],
            results["models"].items(),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a results file of prediff evaluate ({error})") from error
    if stored != FORMAT_VERSION:
        raise InputError(
            f"{path}: results format {stored}, but this prediff reads {FORMAT_VERSION}; upgrade it"
        )
    return results


def _by_factor(task: Task, tally: _Tally) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for factor in task.events[0].factors:
        levels = list(dict.fromkeys(event.factors[factor] for event in task.events))
        scores = tally.headlines(
            np.array([[e.factors[factor] == level for e in task.events] for level in levels], float)
        )
        table[factor] = {
            level: {name: v[row] for name, v in scores.items()} for row, level in enumerate(levels)
        }
    return table


def _interval(values: np.ndarray) -> np.ndarray | None:
    defined = values[np.isfinite(values)]
    return np.quantile(defined, [0.025, 0.975]) if len(defined) else None


def _add(sums: Statistics, more: Statistics) -> None:
    for name, value in more.items():
        sums[name] = sums.get(name, 0) + value


def _hardware() -> str:
    vectors = torch.backends.cpu.get_cpu_capability()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{os.cpu_count()} {platform.machine()} cores ({vectors}){gpu}"


def _plain(value: Any) -> Any:
    """As JSON types, with None for what is undefined."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value

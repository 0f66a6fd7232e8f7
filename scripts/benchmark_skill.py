"""Models and pysteps STEPS side by side, on the pixels where STEPS is defined.

python scripts/benchmark_skill.py RADAR... [--model NAME]... [--starts 3] [--members 20]
    [--lead 60] [--keep FOLDER]

A name may end in ":multistep" for that sampler. With --keep, STEPS' forecasts are saved, and used
again by later runs with the same options and by `prediff evaluate --forecasts FOLDER`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from skill_figures import figures, statistics

from prediff import load_forecaster
from prediff.atomic import atomic_write
from prediff.evaluation.candidates import Candidate, from_forecaster
from prediff.evaluation.evaluator import ask
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.task import Case
from prediff.geometry.boxes import Box
from prediff.nowcast.reading import read_input

POOLED = ("inflow", "first lead, area", "totals above")


def candidate(name: str) -> Candidate:
    model, _, sampler = name.partition(":")
    return from_forecaster(load_forecaster(model, sampler=sampler or None), RAIN)


def kept_forecast(steps: Candidate, window: Case, members: int, keep: Path | None) -> np.ndarray:
    if keep is None:
        return ask(steps, window, members, 0)
    if not (path := keep / f"{window.id}.npy").exists():
        with atomic_write(path) as temporary:
            np.save(temporary, ask(steps, window, members, 0))
    return np.load(path)


def inflow_pixels(window: Case) -> np.ndarray:
    """What the forecast file flags as coming from outside coverage, (lead, y, x)."""
    inputs = read_input(window.context, 4)
    carried = inputs.extrapolate(len(window.truth), Box.of(inputs.grid.shape))
    return (np.isnan(carried) & inputs.coverage)[(..., *inputs.grid.north_up)]


def report(sums: dict, peer: str) -> None:
    """`sums` are by model, and by (source, event)."""
    tables, columns = {}, {}
    for model, events in sums.items():
        rows = {event: figures(each, sums[peer][event]) for event, each in events.items()}
        table = tables[model] = pd.DataFrame(rows).T.replace(np.inf, np.nan)
        # Rare things are counted over all events, and the rest is a mean over events.
        added = pd.DataFrame([dict(each) for each in events.values()])
        pooled = figures({key: sum(added[key]) for key in added})
        columns[model] = table.mean().to_dict() | {
            k: v for k, v in pooled.items() if k.startswith(POOLED)
        }
    print(pd.DataFrame(columns).round(3).to_string(), end="\n\n")
    for model, table in tables.items():
        if model != peer:
            shown = table[
                ["crps", "crps, first lead", "spread/error", "mean rain", "core area", "raggedness"]
            ]
            by_source = shown.groupby(level=0).mean()
            print(
                model,
                shown.droplevel(0).round(3).to_string(),
                by_source.round(3).to_string(),
                sep="\n",
                end="\n\n",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", action="append")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--lead", type=float, default=60)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    models, steps = (
        {name: candidate(name) for name in options.model or ["default"]},
        candidate("steps"),
    )

    np.seterr(divide="ignore", invalid="ignore")  # A dry event has no ratios.
    sums: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for event in radar_task(options.data, starts=options.starts, lead=options.lead).events:
        for window in event.windows():
            peer = kept_forecast(steps, window, options.members, options.keep)
            truth = np.where(np.isfinite(window.context.values[-1]), window.truth, np.nan)
            given = truth, np.isfinite(peer).all(0), inflow_pixels(window), options.lead
            for name in [*models, "steps"]:
                members = ask(models[name], window, options.members, 0) if name in models else peer
                for key, value in statistics(members, *given).items():
                    sums[name][event.factors["source"][:24], event.id][key] += value
    report(sums, "steps")


if __name__ == "__main__":
    main()

"""What each part of the default model is worth, and where its CRPS is lost.

python scripts/benchmark_design.py RADAR... [--model DIR] [--beside DIR]

Each part is switched off in the forecast alone, with no new training. Use validation dates.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import prediff
from prediff.evaluation.radar import RAIN, radar_task
from prediff.geometry.motion import Motion
from prediff.geometry.optical_flow import estimate_motion
from prediff.nowcast.reading import read_input
from prediff.verification import Crps
from prediff.verification.comparison import Comparison

MEMBERS = 10


def summed_crps(members: np.ndarray, truth: np.ndarray) -> float:
    pairs = zip(RAIN.for_scoring(members).swapaxes(0, 1), RAIN.for_scoring(truth), strict=True)
    return sum(float(Crps().statistics(Comparison(*pair))["fair"]) for pair in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--beside", help="another model to compare")
    options = parser.parse_args()
    model, blind = (prediff.load_forecaster(options.model, device="cpu") for _ in range(2))
    blind.model.distilled.context.surroundings_input.weight.zero_()
    variants = {
        "as it is": model,
        "without the surroundings": blind,
        "multistep, not distilled": prediff.load_forecaster(options.model, sampler="multistep"),
    } | ({options.beside: prediff.load_forecaster(options.beside)} if options.beside else {})

    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for event in radar_task(options.data).events:
        for seed, window in enumerate(event.windows()):
            inputs = read_input(window.context, 4)
            up, leads = (..., *inputs.grid.north_up), len(window.truth)
            truth = np.where(np.isfinite(window.context.values[-1]), window.truth, np.nan)
            future = np.ascontiguousarray(np.concatenate([inputs.frames[-1:], truth[up]]))
            later = [estimate_motion(future[at : at + 4]).velocity for at in range(0, leads - 2, 3)]
            cases = {name: (each, inputs) for name, each in variants.items()} | {
                "without motion": (
                    model,
                    replace(inputs, known_motion=Motion.still(inputs.grid.shape)),
                ),
                "told the future's motion": (
                    model,
                    replace(inputs, known_motion=Motion(np.mean(later, 0))),
                ),
            }
            for name, (each, given) in cases.items():
                sums[name][event.id] += summed_crps(
                    each.whole_members(given, MEMBERS, leads, seed), truth
                )
    table = pd.DataFrame(sums)
    ratios = table.div(table["as it is"], axis=0).T.rename(columns=lambda name: name[:14])
    print(ratios.assign(mean=ratios.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()

"""How many training windows are ready each second, by the number of DataLoader workers.

python scripts/benchmark_windows.py RADAR_FOLDER

"Drawn" is a window of augmented frames; "prepared" adds the default model's motion and encoding.
Frames are decoded once, so the first windows of a run ("cold") come slower than the rest.
"""

import sys
import time
from collections.abc import Iterator
from itertools import count, islice

from torch.utils.data import DataLoader

import prediff
from prediff.data.datasets import RadarWindows
from prediff.hardware import keep_freed_memory
from prediff.models.folder import load_model
from prediff.training.batches import PreparedWindows

COLD, WARMING, WARM = 100, 1200, 400


def rate(windows: Iterator[object], number: int) -> float:
    started = time.perf_counter()
    for _ in islice(windows, number):
        pass
    return number / (time.perf_counter() - started)


def main(folder: str) -> None:
    keep_freed_memory()
    recipe, model = prediff.load_config("default"), load_model("default")[0]
    stage = model.stages(recipe)[1].name
    print("| Workers | Drawn, cold | Drawn | Prepared |\n|---|---|---|---|")
    for workers in (0, 2):
        windows = RadarWindows(folder, pixels=recipe.data.window_pixels)
        drawn = iter(DataLoader(windows, batch_size=None, num_workers=workers))
        cold, _, warm = (rate(drawn, number) for number in (COLD, WARMING, WARM))
        del drawn
        prepared = PreparedWindows(windows.replace(seed=1), model, recipe, stage)
        ready = rate(prepared.load(count(), workers), WARM)
        print(f"| {workers} | {cold:.0f} | {warm:.0f} | {ready:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

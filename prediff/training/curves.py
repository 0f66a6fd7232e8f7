"""Loss curves, as a table and a picture."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.training.checkpoint import Progress


def write_curves(stages: dict[str, Progress], folder: Path) -> None:
    tables = {name: pd.DataFrame(progress.history) for name, progress in stages.items()}
    with atomic_write(folder / "losses.csv") as path:
        pd.concat(tables, names=["stage", "row"]).droplevel("row").to_csv(path, float_format="%.5g")

    figure = Figure(figsize=(4 * len(tables), 3), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        for column, label in (("loss", "training"), ("validation_loss", "validation")):
            if column in table:
                axes.plot(table["step"], table[column], marker=".", label=label)
        axes.set(title=name, xlabel="step", ylabel="loss")
        axes.legend()
    with atomic_write(folder / "losses.png") as path:
        figure.savefig(path, dpi=110)

"""All members' rain at one place, over time."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.errors import InputError

COLOUR = "#2a6fb8"


def plot_plume(
    series: pd.DataFrame,
    path: str | PathLike[str],
    observed: pd.Series | None = None,
    title: str = "",
) -> None:
    """`series` is that of one place. `observed` is its rain rate by minutes from the start."""
    place = series["place"].iloc[0]
    if series["rate_mm_h"].isna().all():
        raise InputError(f"{place} has no radar coverage")
    figure = Figure((8, 6), layout="constrained")
    rate, total = figure.subplots(2, sharex=True)
    unobserved = series.groupby("lead_minutes")["unobserved_share"].first()
    for axes, column, label in (
        (rate, "rate_mm_h", "rain rate (mm/h)"),
        (total, "total_mm", "total (mm)"),
    ):
        members = series.pivot(index="lead_minutes", columns="member", values=column)
        minutes = members.index.to_numpy()
        low, median, high = np.quantile(members, [0.1, 0.5, 0.9], axis=1)
        axes.plot(minutes, members, color=COLOUR, alpha=0.3, linewidth=0.7)
        axes.fill_between(
            minutes, low, high, color=COLOUR, alpha=0.2, linewidth=0, label="10 to 90% of members"
        )
        axes.plot(minutes, median, color=COLOUR, linewidth=2, label="median")
        if (unobserved > 0.5).any():
            first = unobserved.index[unobserved > 0.5][0] - minutes[0] / 2
            axes.axvspan(
                first,
                minutes[-1],
                fill=False,
                hatch="//",
                edgecolor="#999999",
                linewidth=0,
                label="unknown: from outside coverage",
            )
        axes.set_ylabel(label)
    if observed is not None:
        rate.plot(observed, "k.-", label="radar")
        future = observed.reindex(minutes)
        total.plot(future.cumsum(skipna=False) * minutes[0] / 60, "k.-")
    for axes in (rate, total):
        axes.set_ylim(bottom=0)
    rate.legend(fontsize=9)
    total.set_xlabel("minutes from the start")
    figure.suptitle(f"{title}\n{place}".strip(), parse_math=False)
    with atomic_write(Path(path)) as temporary:
        figure.savefig(temporary, dpi=110)

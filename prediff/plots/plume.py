"""All members' rain at one place, over time."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from prediff.errors import InputError
from prediff.plots.captions import clock
from prediff.plots.colours import FAINT_INK, INK, PLUME
from prediff.plots.maps import Destination, save_figure

# The axes reach at least this far, so that drizzle looks like drizzle.
LEAST_TOP = {"rate_mm_h": 4.0, "total_mm": 2.0}
LABELS = {"rate_mm_h": "rain rate (mm/h)", "total_mm": "total (mm)"}


def plot_plume(
    series: pd.DataFrame,
    path: Destination = None,
    observed: pd.Series | None = None,
    title: str = "",
    *,
    timezone: str = "UTC",
    overwrite: bool = False,
) -> Figure:
    """Each member's rate and total at one place, with their median and 10 to 90% range.

    Args:
        series: The rows of `place_series` for one place.
        path: A .png, .pdf or .svg file to write, if any.
        observed: The radar's rate there in mm/h, by minutes after the start.
        title: A line above the place's name.
        timezone: That of the clock times, such as "Europe/Amsterdam".
        overwrite: Whether to replace a file that is not a picture.

    Example:
        `plot_plume(place_series(forecast, {"gauge": (30_000, 40_000)}), "plume.png")`
    """
    place, *others = series["place"].unique()
    if others:
        raise InputError(f"a plume is of one place, not of {len(others) + 1}")
    if series["rate_mm_h"].isna().all():
        raise InputError(f"{place} has no radar coverage")
    if (past := series[series["lead_minutes"] <= 0]).size:  # It was made with observed radar.
        series = series.drop(past.index)
        if observed is None:
            observed = past.groupby("lead_minutes")["rate_mm_h"].first()
    figure = Figure((8, 6), layout="constrained")
    rate, total = figure.subplots(2, sharex=True)
    shares = series.groupby("lead_minutes")[["unobserved_share", "total_unobserved_share"]].first()
    minutes = shares.index.to_numpy()
    step = minutes[1] - minutes[0] if len(minutes) > 1 else minutes[0]
    for axes, column, share in zip((rate, total), LABELS, shares, strict=True):
        members = series.pivot(index="lead_minutes", columns="member", values=column)
        if axes is total:
            members = members.reindex([minutes[0] - step, *minutes], fill_value=0)
        low, median, high = np.quantile(members, [0.1, 0.5, 0.9], axis=1)
        axes.plot(members, color=PLUME, alpha=0.3, linewidth=0.7)
        band = {"color": PLUME, "alpha": 0.2, "linewidth": 0, "label": "10 to 90% of members"}
        axes.fill_between(members.index, low, high, **band)
        axes.plot(members.index, median, ".-", color=PLUME, linewidth=2, label="median")
        for number, lead in enumerate(minutes[shares[share] > 0.5]):
            label = "" if number else "unknown: from outside coverage"
            marks = {"fill": False, "hatch": "//", "edgecolor": "#b5bac0", "linewidth": 0}
            axes.axvspan(lead - step, lead, label=label, **marks)
        axes.axvline(0, color=FAINT_INK, linewidth=0.8)
        axes.set_ylabel(LABELS[column])
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    if observed is not None:
        rate.plot(observed, ".-", color=INK, label="radar")
        at_leads = observed.reindex(minutes, method="nearest", tolerance=0.49 * step)
        fallen = at_leads.cumsum(skipna=False) * step / 60
        total.plot([minutes[0] - step, *minutes], [0, *fallen], ".-", color=INK)
    for axes, least in zip((rate, total), LEAST_TOP.values(), strict=True):
        top = max(axes.get_ylim()[1], least)
        axes.set_ylim(-0.02 * top, top)

    start = np.datetime64(series["time"].min() - pd.Timedelta(minutes=minutes[0]))
    total.xaxis.set_major_locator(MaxNLocator(9, steps=[1, 1.5, 3, 6, 10], integer=True))
    total.xaxis.set_major_formatter(
        lambda lead, _: f"{clock(start + np.timedelta64(int(lead), 'm'), timezone)}\n{lead:+g}"
    )
    total.set_xlabel(f"time ({clock(start, timezone, '%Z')}), and minutes after the start")
    figure.legend(
        *rate.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize=9,
    )
    figure.suptitle(f"{title}\n{place}".strip(), color=INK, fontweight="bold", parse_math=False)
    return save_figure(figure, path, overwrite)

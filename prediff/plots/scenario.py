"""A scenario in one picture: a member with and without guidance, and how likely the request is."""

from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.geometry.grid import Grid
from prediff.io.scenario_text import chance_in_words, request_in_words
from prediff.io.schema import step_minutes
from prediff.plots.captions import moment
from prediff.plots.colours import FAINT_INK, INK, PLACE_INK, PLUME, RAIN, TOTAL
from prediff.plots.maps import Destination, draw_field, hatch, rain_colorbar, save_figure
from prediff.plots.sheet import PictureOptions, Sheet

PANEL_INCHES = 3.2
SURROUNDINGS_PIXELS = 64  # shown on each side of the regions
MOST_REQUESTS = 3


def plot_scenario(
    scenario: xr.Dataset,
    unguided: xr.Dataset,
    path: Destination = None,
    *,
    member: int = 0,
    **options: Unpack[PictureOptions],
) -> Figure:
    """One member's total and wettest lead, without and with guidance, and the request's chances.

    Args:
        scenario: From `Nowcaster.forecast` with `guidance`, or from `open_forecast`.
        unguided: The plain forecast of the same radar, lead and seed.
        path: A .png, .pdf or .svg file to write, if any.
        member: Which member to show.
        options: See `PictureOptions`. By default the regions and their surroundings are shown.

    Example:
        `plot_scenario(storm, model.forecast(radar, members=1), "storm.png")`
    """
    _check(scenario, unguided, member)
    both = scenario.assign(free=unguided["precip_intensity"][member].drop_vars("realization"))
    sheet = Sheet(both if options.get("extent") else _near_regions(both), **options)
    data, has_curve = sheet.data, "curve_amount" in scenario
    height = PANEL_INCHES * np.clip(sheet.aspect, 0.5, 1.6)
    figure = sheet.figure(PANEL_INCHES * (2.4 + 1.5 * has_curve), 2 * height + 1.6)
    parts = figure.subfigures(1, 1 + has_curve, False, width_ratios=[2.4, 1.5][: 1 + has_curve])[0]
    count = scenario.sizes["constraint"]
    requests = [request_in_words(scenario.isel(constraint=n)) for n in range(count)]
    more = [f"and {count - MOST_REQUESTS} more"] * (count > MOST_REQUESTS)
    parts[0].suptitle("\n".join(requests[:MOST_REQUESTS] + more), parse_math=False)

    guided, region = data["precip_intensity"][member].load(), data.get("guided_region")
    measured = guided if region is None else guided.where(region)
    lead = int(measured.sum(("y", "x")).values.argmax())
    hours = xr.DataArray(step_minutes(data) / 60, dims="time")
    panels = parts[0].subplots(2, 2)
    columns = ("Without guidance", "unguided", data["free"]), ("With guidance", "achieved", guided)
    for (above, below), (title, name, rates) in zip(panels.T, columns, strict=True):
        first = scenario.isel(constraint=0, realization=member)
        value = f": {float(first[name]):.3g} {first['constraint_units'].item()}"
        above.set_title(title + value * (count == 1), fontsize=10)
        total = (rates * hours).sum("time", skipna=False)
        images = [
            draw_field(above, total, TOTAL, sheet.overlay),
            draw_field(below, rates[lead], RAIN, sheet.overlay),
        ]
        hatch(above, data["unobserved_inflow"].max("time"))
        hatch(below, data["unobserved_inflow"][lead])
        for axes in (above, below):
            outline_regions(axes, data)
    panels[0, 0].set_ylabel(f"Total of member {member}")
    panels[1, 0].set_ylabel(moment(data, data["time"].values[lead], sheet.timezone))
    for row, image, scale in zip(panels, images, (TOTAL, RAIN), strict=True):
        rain_colorbar(figure, image, row[None], scale)
    if has_curve:
        _draw_curve(parts[1].subplots(), scenario.isel(constraint=0))
    return save_figure(figure, path, sheet.overwrite)


def outline_regions(axes: Axes, scenario: xr.Dataset) -> None:
    """Draw the edge of a scenario's regions on one of its maps, if it has any."""
    if "guided_region" in scenario and np.ptp(inside := scenario["guided_region"].values):
        axes.contour(scenario["x"], scenario["y"], inside, [0.5], colors=INK, linewidths=1.2)


def _check(scenario: xr.Dataset, unguided: xr.Dataset, member: int) -> None:
    if "constraint_label" not in scenario:
        raise InputError("this picture needs a scenario with its labels; make the scenario again")
    same_times = np.array_equal(scenario["time"], unguided["time"])
    same_seed = scenario.attrs["seed"] == unguided.attrs.get("seed")
    if not (same_times and same_seed and Grid.of(unguided).matches(Grid.of(scenario))):
        raise InputError("the unguided forecast must have the scenario's radar, lead and seed")
    if not 0 <= member < min(each.sizes["realization"] for each in (scenario, unguided)):
        raise InputError(f"member {member} is not in both the scenario and the unguided forecast")


def _near_regions(scenario: xr.Dataset) -> xr.Dataset:
    if "guided_region" not in scenario:
        return scenario
    inside = np.argwhere(scenario["guided_region"].values)
    box = Box(*inside.min(0), *inside.max(0) + 1).grown(SURROUNDINGS_PIXELS)
    rows, columns = (box & Box.of(Grid.of(scenario).shape)).region
    return scenario.isel(y=rows, x=columns)


def _draw_curve(axes: Axes, one: xr.Dataset) -> None:
    """The probability against the amount, with the part that a plain ensemble can show."""
    side, chance = one["probability"].attrs["side"], float(one["probability"])
    amounts, curve = one["curve_amount"].values, one["curve_probability"].values
    members = np.sort(one["unguided_ensemble"].values)[:: -1 if side == "or more" else 1]
    shares = np.arange(1, len(members) + 1) / len(members)
    shown = curve > min(chance, shares[0]) / 100
    axes.axhspan(shares[0], 1, color=FAINT_INK, alpha=0.12, linewidth=0)
    axes.plot(members, shares, "o", color=FAINT_INK, ms=4, label=f"{len(members)} plain members")
    axes.plot(amounts[shown], curve[shown], color=PLUME, label="The model, with 95% interval")
    low, high = (one[f"curve_{end}"].values[shown] for end in ("low", "high"))
    axes.fill_between(amounts[shown], low, high, color=PLUME, alpha=0.2, linewidth=0)
    label = f"The request: {chance_in_words(chance)}"
    axes.plot(float(one["requested"]), chance, "D", color=PLACE_INK, label=label)
    units = f" ({one['constraint_units'].item()})".removesuffix(" ()")
    axes.set_xlabel(one["constraint_label"].item() + units, parse_math=False)
    axes.set(yscale="log", ylabel=f"Probability of that amount {side}")
    axes.set_ylim(curve[shown].min() / 2, 1.3)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left" if side == "or more" else "lower right", fontsize=9)

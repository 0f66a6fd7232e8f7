"""One large map of any variable of a forecast or of its products."""

from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from prediff.errors import InputError
from prediff.io.schema import lead_minutes
from prediff.plots.captions import clock, moment
from prediff.plots.colours import DEVIATION, FLAG, PROBABILITY, RAIN, TOTAL
from prediff.plots.maps import Destination, draw_field, hatch, rain_colorbar, save_figure
from prediff.plots.sheet import PictureOptions, Sheet

MAP_INCHES = 8.5  # the side of a square with the map's area
INFLOW, TOTAL_INFLOW = "unobserved_inflow", "total_unobserved_inflow"
SCALES = {"mm h-1": RAIN, "mm": TOTAL, "1": PROBABILITY}
# The dimension that each argument chooses from, and the value that the default is nearest to.
CHOICES = {
    "threshold": ("threshold", 1),
    "amount": ("amount", 1),
    "quantile": ("quantile", 0.5),
    "member": ("realization", 0),
}
TITLES = {
    "precip_intensity": "Rain rate of member {member:g}",
    "exceedance_probability": "Chance of at least {threshold:g} mm/h",
    "neighbourhood_probability": "Chance of at least {threshold:g} mm/h within {radius:g} km",
    "rate_mean": "Mean rain rate",
    "rate_spread": "Standard deviation of the rain rate",
    "rate_quantile": "{percent:g}% quantile of the rain rate",
    "aleatoric_variance": "Aleatoric standard deviation",
    "epistemic_variance": "Epistemic standard deviation",
    "total": "Total of member {member:g}",
    "total_mean": "Mean total",
    "total_quantile": "{percent:g}% quantile of the total",
    "total_probability": "Chance of at least {amount:g} mm",
    INFLOW: "Rain from outside coverage",
    TOTAL_INFLOW: "Rain from outside coverage",
}


def map_names(data: xr.Dataset) -> list[str]:
    """The variables of a forecast or of its products that `plot_map` can draw."""
    return [str(name) for name, variable in data.data_vars.items() if variable.ndim > 2]


def plot_map(
    data: xr.Dataset,
    variable: str,
    path: Destination = None,
    *,
    lead: float | None = None,
    threshold: float | None = None,
    amount: float | None = None,
    quantile: float | None = None,
    member: int | None = None,
    **options: Unpack[PictureOptions],
) -> Figure:
    """One large map with coasts, borders, towns and clock times.

    Args:
        data: A forecast, or products from `product_maps(forecast).to_dataset()`.
        variable: Its name, such as "exceedance_probability" or "total_mean". A variance is drawn
            as a standard deviation.
        path: A .png, .pdf or .svg file to write, if any.
        lead: Minutes after the start, up to which a total runs. By default the last.
        threshold: A rate in mm/h, by default 1 or the nearest. A forecast can give any.
        amount: A total in mm, by default the one nearest to 1.
        quantile: From 0 to 1, by default the one nearest to the median.
        member: Its number, by default the first.
        options: See `PictureOptions`.

    Example:
        `plot_map(forecast, "exceedance_probability", "chance.png", lead=30, threshold=5)`
    """
    chosen = {"threshold": threshold, "amount": amount, "quantile": quantile, "member": member}
    is_chance = variable == "exceedance_probability" and "precip_intensity" in data
    if not is_chance and variable not in map_names(data):
        raise InputError(f"there is no map {variable}, only {', '.join(map_names(data))}")
    is_total = not is_chance and "duration" in data[variable].dims
    sheet = Sheet(_at_lead(data, lead, is_total), **options)
    if is_chance:
        maps = sheet.chance(1 if threshold is None else threshold).expand_dims("threshold")
    else:
        maps = sheet.data[variable]
    maps = maps.squeeze("duration" if is_total else "time")
    for name, (dimension, usual) in CHOICES.items():
        if dimension in maps.dims:
            values = maps[dimension].values
            wanted, nearest = chosen[name], int(np.abs(values - usual).argmin())
            index = nearest if wanted is None else _index(values, wanted, name)
            maps, chosen[name] = maps.isel({dimension: index}), values[index]
        elif chosen[name] is not None:
            raise InputError(f"{variable} has no {name} to choose")

    scale = SCALES.get(maps.attrs.get("units", "1"), RAIN)
    if variable.endswith(("_variance", "_spread")):
        maps, scale = maps ** (0.5 if variable.endswith("_variance") else 1), DEVIATION
    elif "flag_values" in maps.attrs:
        scale = FLAG
    aspect = np.clip(sheet.aspect, 0.4, 1.8) ** 0.5
    figure = sheet.figure(MAP_INCHES / aspect + 1.3, MAP_INCHES * aspect + 1.2)
    axes = figure.subplots()
    image = draw_field(axes, maps, scale, sheet.overlay)
    if scale is not FLAG:
        rain_colorbar(figure, image, np.array([[axes]]), scale)
        if is_total and TOTAL_INFLOW in data:
            hatch(axes, sheet.data[TOTAL_INFLOW][0])
        elif INFLOW in data:  # Older products have no flag for totals.
            hatch(axes, sheet.data[INFLOW].any("time"))

    minutes = maps["duration"].values if is_total else lead_minutes(sheet.data)[0]
    start, end = (
        data["forecast_reference_time"].values + np.timedelta64(round(60 * float(each)), "s")
        for each in (data.attrs.get("totals_from_minutes", 0), minutes)
    )
    when = f"at {moment(data, end, sheet.timezone)}"
    if is_total:
        when = f"from {clock(start, sheet.timezone)} to {moment(data, end, sheet.timezone)}"
    what = maps.attrs.get("long_name", variable)
    if variable in TITLES:
        radius, percent = data.attrs.get("neighbourhood_radius_km"), 100 * (chosen["quantile"] or 0)
        what = TITLES[variable].format(radius=radius, percent=percent, **chosen)
    axes.set_title(f"{what} {when}", fontsize=13, parse_math=False, wrap=True)
    return save_figure(figure, path, sheet.overwrite)


def _at_lead(data: xr.Dataset, lead: float | None, is_total: bool) -> xr.Dataset:
    """Only that lead or, for a total, that duration and the leads that it sums."""
    minutes = lead_minutes(data)
    leads = data["duration"].values if is_total else minutes
    index = len(leads) - 1 if lead is None else _index(leads, lead, "lead")
    if is_total:
        return data.isel(duration=[index], time=minutes <= leads[index])
    return data.isel(time=[index])


def _index(values: np.ndarray, value: float, name: str) -> int:
    found = np.flatnonzero(np.isclose(values, value))
    if not len(found):
        there = ", ".join(f"{each:g}" for each in values)
        raise InputError(f"there is no {name} {value:g}, only {there}")
    return int(found[0])

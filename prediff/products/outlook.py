"""What each town or catchment can expect: how much rain, how likely, and when."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.geometry.regions import Regions
from prediff.io.destination import KIND_ATTRIBUTE, check_output
from prediff.io.schema import checked_levels
from prediff.io.tables import TIME_FORMAT, write_csv
from prediff.products.maps import DEFAULT_AMOUNTS, DEFAULT_QUANTILES
from prediff.products.places import PlacePixels, Places, place_rain

WET_RATE = 0.1  # mm/h
EARLIEST, LIKELY = 0.1, 0.5  # shares of the members
BY_AMOUNT = ["amount_mm", "probability", "probability_anywhere"]


def place_outlook(
    forecast: xr.Dataset,
    places: Places | PlacePixels,
    *,
    amounts: Sequence[float] = DEFAULT_AMOUNTS,
    quantiles: Sequence[float] = DEFAULT_QUANTILES,
    wet_rate: float = WET_RATE,
) -> pd.DataFrame:
    """A row for each place and amount; what is unknown or not expected is missing.

    Args:
        forecast: A forecast, not a scenario.
        places: A file of places, or regions by name, as for `place_series`.
        amounts: The totals in mm over the whole lead that get probabilities.
        quantiles: Those of the total, from 0 to 1.
        wet_rate: A place has rain when its mean rate reaches this many mm/h.

    Returns:
        `probability` that the place's mean total reaches `amount_mm`, and `probability_anywhere`
        that its wettest pixel does; `total_q50_mm` and the other quantiles; `rain_probability`;
        `earliest_start` and `likely_start`, by when a tenth and half of the members have had rain;
        `likely_stop`, from when half of the members with rain stay dry; `covered_share`,
        `unobserved_share`, `issue_time` and `end_time`. Times are UTC.

    Example:
        `prediff.place_outlook(forecast, {"Zwolle": (30_000, 40_000)}, amounts=[1, 5])`
    """
    if "guidance" in forecast.attrs:
        source = forecast.encoding.get("source", "the forecast")
        raise InputError(f"{source}: is a scenario, whose members give no probabilities")
    levels, (wet_rate,) = checked_levels(amounts, "amounts"), checked_levels([wet_rate], "--wet")
    if not all(0 <= quantile <= 1 for quantile in quantiles):
        raise InputError(f"quantiles must be from 0 to 1, not {list(quantiles)}")
    pixels = places if isinstance(places, PlacePixels) else PlacePixels(places, Grid.of(forecast))
    rain = place_rain(forecast, pixels)
    last = rain.isel(time=-1)
    totals = last["total_mm"].values
    known = np.isfinite(totals).all(0)
    by_place = {
        **{f"total_q{100 * q:g}_mm": np.quantile(totals, q, 0) for q in sorted(set(quantiles))},
        **_timing(rain["rate_mm_h"].values >= wet_rate, rain["time"].values, known),
        "covered_share": last["covered_share"].values.min(0),
        "unobserved_share": last["total_unobserved_share"].values.max(0),
        "issue_time": forecast["forecast_reference_time"].values,
        "end_time": last["time"].values,
    }

    def shares(values: np.ndarray) -> np.ndarray:
        return np.where(known[:, None], (values[..., None] >= levels).mean(0), np.nan).ravel()

    names = rain["place"].values
    return pd.DataFrame(
        {
            "place": names.repeat(len(levels)),
            "amount_mm": np.tile(levels, len(names)),
            "probability": shares(totals),
            "probability_anywhere": shares(np.fmax(totals, rain["wettest_mm"].values)),
        }
        | {k: np.broadcast_to(v, names.shape).repeat(len(levels)) for k, v in by_place.items()}
    )


def write_outlook(
    outlook: pd.DataFrame,
    path: str | PathLike[str],
    pixels: PlacePixels,
    *,
    overwrite: bool = False,
) -> None:
    """Write an outlook as CSV, or as GeoJSON with a feature for each of its places."""
    check_output(path, "outlook", overwrite=overwrite)
    if Path(path).suffix.lower() == ".csv":
        write_csv(outlook, Path(path))
        return
    table, regions = _by_place(outlook).reset_index(), Regions(pixels.grid)
    for name in table.select_dtypes("datetime"):
        table[name] = table[name].dt.strftime(TIME_FORMAT)
    shapes = [regions.lonlat_outline(place) for place in pixels.places.values()]
    features = [
        {
            "type": "Feature",
            "properties": about,
            "geometry": None
            if shapely.is_empty(shape)
            else json.loads(shapely.to_geojson(shapely.orient_polygons(shape))),
        }
        for about, shape in zip(
            json.loads(table.to_json(orient="records", double_precision=4)), shapes, strict=True
        )
    ]
    collection = {KIND_ATTRIBUTE: "outlook", "type": "FeatureCollection", "features": features}
    with atomic_write(Path(path)) as temporary:
        temporary.write_text(json.dumps(collection, ensure_ascii=False) + "\n", encoding="utf-8")


def describe_outlook(outlook: pd.DataFrame) -> str:
    """An outlook as a table for the terminal, with a line for each place."""
    table, first = _by_place(outlook), outlook.iloc[0]
    quantiles = [name for name in table if name.startswith("total_q")]
    names = (" ".join(name.split()) for name in table.index)
    columns = {"Place": ["".join(filter(str.isprintable, name)) for name in names]}
    for amount in outlook["amount_mm"].unique():
        pairs = table[[f"probability_{amount:g}mm", f"probability_anywhere_{amount:g}mm"]].values
        columns[f"{amount:g} mm"] = [
            *map(_chance, *pairs.T, table["unobserved_share"], strict=True)
        ]
    columns["Total (mm)"] = [
        "?" if np.isnan(row).any() else " ".join(f"{value:.1f}" for value in row)
        for row in table[quantiles].values
    ]
    columns["Rain"] = [_when(row) for row in table.itertuples()]
    columns["Note"] = [_caution(row) for row in table.itertuples()]
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    percents = ", ".join(name[len("total_q") : -len("_mm")] + "%" for name in quantiles)
    return "\n".join(
        [
            f"Outlook from {first.issue_time:%Y-%m-%d %H:%M} to {first.end_time:%H:%M} UTC",
            "",
            *("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines),
            "",
            "Chances are for a total of at least that much on average (and anywhere) in the place.",
            f"Totals are the quantiles at {percents}. A + means that unseen rain may add to it.",
        ]
    )


def _timing(wet: np.ndarray, times: np.ndarray, known: np.ndarray) -> dict[str, np.ndarray]:
    """From whether each member has rain at each lead and place."""

    def first_time(reached: np.ndarray) -> np.ndarray:
        never = np.array("NaT", times.dtype)
        return np.where(reached.any(0) & known, times[reached.argmax(0)], never)

    begun = np.logical_or.accumulate(wet, 1)
    ended = begun & ~np.logical_or.accumulate(wet[:, ::-1], 1)[:, ::-1]
    share = begun.mean(0)
    after_start = (share >= LIKELY).cumsum(0) > 1
    return {
        "rain_probability": np.where(known, share[-1], np.nan),
        "earliest_start": first_time(share >= EARLIEST),
        "likely_start": first_time(share >= LIKELY),
        "likely_stop": first_time(after_start & (ended.sum(0) >= LIKELY * begun[:, -1].sum(0))),
    }


def _by_place(outlook: pd.DataFrame) -> pd.DataFrame:
    """A row for each place, with the amounts in the columns' names."""
    table = outlook.drop(columns=BY_AMOUNT).drop_duplicates("place").set_index("place")
    chances = {
        f"{name}_{amount:g}mm": rows[name].to_numpy()
        for name in BY_AMOUNT[1:]
        for amount, rows in outlook.groupby("amount_mm")
    }
    return pd.concat([pd.DataFrame(chances, table.index), table], axis=1)


def _chance(on_average: float, anywhere: float, unobserved_share: float) -> str:
    if np.isnan(on_average):
        return "?"
    more = "+" if unobserved_share > 0 and on_average < 1 else ""
    return f"{on_average:.0%}{more}" + (f" ({anywhere:.0%})" if anywhere > on_average else "")


def _when(place: pd.Series) -> str:
    if np.isnan(place.rain_probability):
        return "?"
    if pd.notna(place.likely_start):
        stop = "on" if pd.isna(place.likely_stop) else f"to {place.likely_stop:%H:%M}"
        return f"likely from {place.likely_start:%H:%M} {stop}"
    if pd.notna(place.earliest_start):
        return f"possible from {place.earliest_start:%H:%M}"
    return "none seen" if place.unobserved_share >= LIKELY else "unlikely"


def _caution(place: pd.Series) -> str:
    if not place.covered_share:
        return "no radar coverage"
    notes = [f"{place.covered_share:.0%} covered"] if place.covered_share < 0.995 else []
    if place.unobserved_share >= 0.005:
        notes.append(f"unseen rain may reach {place.unobserved_share:.0%}")
    return "; ".join(notes)

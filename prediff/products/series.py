"""Each member's rain over time at points and in catchments, for hydrological models."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.geometry.grid import Grid
from prediff.geometry.regions import region_mask


def place_series(forecast: xr.Dataset, places: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each named place, member and lead. A place is a point (x, y) or any region.

    Rates are means over the place's covered pixels. `covered_share` says how many those are, and
    `unobserved_share` how many of them get their rain from outside coverage.
    """
    grid = Grid.of(forecast)
    pixels = {name: np.flatnonzero(region_mask(place, grid)) for name, place in places.items()}
    if outside := [name for name, chosen in pixels.items() if not len(chosen)]:
        raise InputError(f"no pixel lies in {', '.join(outside)}; {grid.extent}")
    # Only the box around all places is read, and each image once.
    rows, columns = np.unravel_index(np.concatenate(list(pixels.values())), grid.shape)
    top, left = rows.min(), columns.min()
    box = forecast.isel(y=slice(top, rows.max() + 1), x=slice(left, columns.max() + 1))
    counts = np.array([len(chosen) for chosen in pixels.values()])

    def sums(image: np.ndarray) -> np.ndarray:
        return np.add.reduceat(
            image[rows - top, columns - left], counts.cumsum() - counts, dtype=float
        )

    members, leads = forecast.sizes["realization"], forecast.sizes["time"]
    rain, covered = np.empty((2, len(counts), members, leads))
    for member, lead in np.ndindex(members, leads):
        image = box["precip_intensity"][member, lead].values
        rain[:, member, lead], covered[:, member, lead] = (
            sums(np.nan_to_num(image)),
            sums(np.isfinite(image)),
        )
    inflow = np.stack([sums(flag.values) for flag in box["unobserved_inflow"]], axis=-1)[:, None]
    minutes = forecast["forecast_period"].values / np.timedelta64(1, "m")
    rates = rain / np.where(covered, covered, np.nan)
    columns_by_name = {
        "lead_minutes": minutes,
        "rate_mm_h": rates,
        "total_mm": rates.cumsum(-1) * minutes[0] / 60,
        "covered_share": covered / counts[:, None, None],
        "unobserved_share": inflow / np.maximum(covered, 1),
    }
    keys = {
        "place": list(places),
        "member": forecast["realization"].values,
        "time": forecast["time"].values,
    }
    index = pd.MultiIndex.from_product(list(keys.values()), names=list(keys))
    return pd.DataFrame(
        {k: np.broadcast_to(v, rates.shape).ravel() for k, v in columns_by_name.items()}, index
    ).reset_index()


def write_series(series: pd.DataFrame, path: str | PathLike[str]) -> None:
    # A leading apostrophe keeps a spreadsheet from taking a name for a formula.
    names = series["place"].str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
    with atomic_write(Path(path)) as temporary:
        series.assign(place=names).to_csv(
            temporary,
            index=False,
            float_format="%.6g",
            date_format="%Y-%m-%dT%H:%M:%SZ",
            encoding="utf-8-sig",
        )

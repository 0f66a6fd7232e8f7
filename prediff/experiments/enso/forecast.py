"""A forecast of Nino3.4 from the last twelve months of a file."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from prediff.errors import InputError
from prediff.evaluation.protocols import check_whole_number
from prediff.experiments.enso.anomalies import to_series
from prediff.experiments.enso.files import read_months
from prediff.experiments.enso.index import CONTEXT_MONTHS, LEADS, SEASON_MONTHS, box_mean, seasons
from prediff.experiments.enso.model import load_enso_model
from prediff.experiments.enso.series import MONTH, Series, calendar_months, year_of
from prediff.io.readers.files import Paths, existing_paths

logger = logging.getLogger(__name__)
THRESHOLD = 0.5  # K; El Nino from here up, and La Nina from its negative down
MOST_MEMBERS = 100_000
LEAST_COVER = 0.9  # of the cells that the model was trained on
INITIALS = "JFMAMJJASONDJF"


def forecast_nino(
    sst: Paths,
    model: str | Path,
    *,
    at: str | None = None,
    members: int = 1000,
    seed: int = 0,
    variable: str | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Forecast Nino3.4 for the next twelve overlapping seasons of three months.

    Args:
        sst: Monthly sea-surface temperatures or their anomalies, as files or folders.
        model: A folder of `prediff train earthformer-enso` or its like.
        at: The last month to use, such as "1997-04"; by default the newest with data.
        members: How many times the model's held-out errors are drawn and added to its forecast.
        seed: Fixes those draws.
        variable: The variable to read, if there are several.
        device: "auto" (CUDA where present), "cpu", "cuda:1", ...

    Returns:
        In kelvin, `nino34` (time), `members` (member, time), and `observed` (past): the file's own
        index from two years before the start to the last lead. Times are seasons' middle months.

    Example:
        `forecast_nino("sst.nc", "enso-model")["members"].quantile([0.1, 0.9], "member")`
    """
    check_whole_number("members", members, 1, MOST_MEMBERS)
    check_whole_number("seed", seed, 0)
    if at is not None and not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])(-\d\d)?", at):
        raise InputError(f"at must be a month such as 1997-04, not {at}")
    paths, (trained, manifest) = existing_paths(sst), load_enso_model(model, device)
    field = read_months(paths, variable)
    held = field["time"].values.astype("datetime64[M]")[field.notnull().any(("lat", "lon"))]
    if not len(held):
        raise InputError(f"{paths[0]}: every value is missing")
    start = np.datetime64(at[:7], "M") if at else held[-1]
    # The model knows anomalies from its training years' climate. No base reaches past the start.
    end = year_of(start + MONTH)
    last_trained = manifest.training.get("training_years", [end])[-1]
    series = to_series(field, str(paths[0]), min(last_trained + 1, end), end)
    context = _context(series, start)
    sea = trained.network.sea.cpu().numpy() > 0
    if (cover := np.isfinite(context.on(*trained.config.cells)[:, sea]).mean()) < LEAST_COVER:
        logger.warning(
            "%s: covers only %.0f%% of the sea that the model reads", series.name, 100 * cover
        )

    nino = seasons(box_mean(trained.predict(context.array()), series.lat, series.lon))
    white = np.random.default_rng(seed).standard_normal((members, LEADS))
    plume = nino + white @ trained.network.error_root.cpu().numpy().T
    middles = start + MONTH * (2 + np.arange(LEADS))
    shown = series.only(
        (series.months > start - 2 * CONTEXT_MONTHS * MONTH) & (series.months < middles[-1])
    )
    return xr.Dataset(
        {
            "nino34": ("time", nino, {"units": "K"}),
            "members": (("member", "time"), plume, {"units": "K"}),
            "observed": ("past", shown.nino, {"units": "K"}),
        },
        {
            "time": middles.astype("datetime64[s]"),
            "past": (shown.months + MONTH).astype("datetime64[s]"),
        },
        {"start": str(start), "model": Path(model).resolve().name, "data": paths[0].name},
    )


def season_table(forecast: xr.Dataset) -> pd.DataFrame:
    """A row for each season: the forecast, its 10 to 90% range, and the chance of each phase."""
    members, months = forecast["members"].values, forecast["time"].values.astype("datetime64[M]")
    low, high = np.quantile(members, [0.1, 0.9], axis=0)
    columns = {
        "season": [INITIALS[first:][:SEASON_MONTHS] for first in calendar_months(months - MONTH)],
        "middle_month": months.astype(str),
        "nino34": forecast["nino34"].values,
        "low": low,
        "high": high,
        "el_nino": (members >= THRESHOLD).mean(0),
        "la_nina": (members <= -THRESHOLD).mean(0),
    }
    return pd.DataFrame(columns).round(2)


def _context(series: Series, start: np.datetime64) -> Series:
    wanted = start + MONTH * np.arange(1 - CONTEXT_MONTHS, 1)
    if (missing := np.setdiff1d(wanted, series.months[series.observed])).size:
        raise InputError(
            f"{series.name}: has no data for {missing[-1]}, and a forecast needs the twelve months "
            f"up to {start}; --at chooses another start"
        )
    return series.only(np.isin(series.months, wanted))

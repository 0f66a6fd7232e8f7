"""The ICAR-ENSO archive: 32 climate models' runs, stored as overlapping rows of 36 months."""

from pathlib import Path

import numpy as np
import xarray as xr

from prediff.data.sevir.catalog import SplitName
from prediff.errors import InputError
from prediff.experiments.enso.files import in_pacific, opened
from prediff.experiments.enso.series import MONTH, Series, january

FIELDS, LABELS = "CMIP_train.nc", "CMIP_label.nc"
ROWS = (151,) * 15 + (140,) * 17  # of each CMIP6 run, and then of each CMIP5 run
ROW_MONTHS = 36
RUNS = {"train": range(30), "validation": [30], "test": [31]}
SST_RANGE = 10.198975563049316 + 16.549121856689453  # The published MSE is in units of this.


def icar_folder(paths: list[Path]) -> Path | None:
    """The archive's folder, if the paths name it or its files."""
    folder = paths[0].parent if paths[0].name in (FIELDS, LABELS) else paths[0]
    return folder if (folder / FIELDS).is_file() else None


def read_runs(folder: Path, split: SplitName) -> list[Series]:
    """The runs of a split. Their years are counted from 1."""
    if not (folder / LABELS).is_file():
        raise InputError(f"{folder / LABELS}: is missing; it belongs beside {FIELDS}")
    with opened(folder / LABELS) as labels:
        nino = _checked(labels["nino"], folder / LABELS).load()
    with opened(folder / FIELDS) as fields:
        sst = _checked(in_pacific(fields["sst"], folder / FIELDS), folder / FIELDS)
        sst = sst.transpose(..., "lat", "lon")
        cells = sst["lat"].values, sst["lon"].values
        return [
            Series(f"run {run + 1}", _months(run), *cells, _unfold(sst, run), _unfold(nino, run))
            for run in RUNS[split]
        ]


def _checked(rows: xr.DataArray, path: Path) -> xr.DataArray:
    rows = rows.transpose("year", "month", ...)
    if rows.shape[:2] != (sum(ROWS), ROW_MONTHS):
        raise InputError(
            f"{path}: has {len(rows)} rows of {rows.shape[1]} months, "
            f"but ICAR-ENSO has {sum(ROWS)} of {ROW_MONTHS}"
        )
    return rows


def _months(run: int) -> np.ndarray:
    return january(1) + MONTH * np.arange(12 * (ROWS[run] - 1) + ROW_MONTHS)


def _unfold(rows: xr.DataArray, run: int) -> np.ndarray:
    """Each row begins a year after the last, so a run is their first years and the last's rest."""
    first, stop = sum(ROWS[:run]), sum(ROWS[: run + 1])
    years = [*rows[first:stop, :12].values, rows[stop - 1, 12:].values]
    return np.concatenate(years).astype(np.float32)

"""SEVIR's catalogue, filtered as the published protocols filter it."""

import csv
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import pandas as pd

from prediff.errors import InputError

CATALOG = "CATALOG.csv"
SplitName = Literal["train", "validation", "test", "all"]
SPLITS = {
    "train": ("2000-01-01", "2019-01-01"),
    "validation": ("2019-01-01", "2019-06-01"),
    "test": ("2019-06-01", "2200-01-01"),
    "all": ("2000-01-01", "2200-01-01"),
}
_COLUMNS = ["id", "file_name", "file_index", "img_type", "time_utc", "pct_missing"]
_SENSORS = ("vil", "vis", "ir069", "ir107", "lght")
# Besides SEVIR's own, the ways in which spreadsheets write the times back.
_DATE_FORMATS = ("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y", "%d/%m/%y")


@dataclass(frozen=True)
class CatalogEvent:
    id: str
    file_name: str
    index: int
    time: pd.Timestamp


def read_catalog(path: Path, split: SplitName) -> list[CatalogEvent]:
    """The VIL events with start < time <= end, nothing missing, and an id that occurs once."""
    rows = _read_rows(path)
    unknown = rows["img_type"][~rows["img_type"].isin(_SENSORS)]
    if len(unknown):
        raise InputError(
            f"{path}: line {unknown.index[0] + 2} has the unknown img_type {unknown.iloc[0]!r}"
        )
    rows = rows[rows["img_type"] == "vil"]
    try:
        missing = pd.to_numeric(rows["pct_missing"].str.replace(",", "."))
        indices = pd.to_numeric(rows["file_index"].str.replace(",", ".")).astype(int)
    except ValueError as error:
        raise InputError(f"{path}: pct_missing and file_index must be numbers ({error})") from error
    rows = rows.assign(time_utc=_parse_times(rows["time_utc"], path), file_index=indices)
    start, end = SPLITS[split]
    rows = rows[(rows["time_utc"] > start) & (rows["time_utc"] <= end) & (missing == 0)]
    rows = rows.drop_duplicates("id", keep=False).sort_values(["file_name", "file_index"])
    for name in rows["file_name"].unique():
        if PurePosixPath(name).is_absolute() or ".." in name or ":" in name or "\\" in name:
            raise InputError(f"{path}: the file name {name} leads outside the archive")
    columns = rows[["id", "file_name", "file_index", "time_utc"]]
    return [CatalogEvent(*row) for row in columns.itertuples(index=False)]


def _read_rows(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path,
            sep=None,
            engine="python",
            dtype=str,
            encoding="utf-8-sig",
            encoding_errors="replace",
        )
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: not a readable SEVIR catalogue ({error})") from error
    table.columns = table.columns.str.strip().str.lower()
    if absent := [column for column in _COLUMNS if column not in table]:
        raise InputError(f"{path}: the first row lacks the SEVIR columns {', '.join(absent)}")
    rows = table[_COLUMNS].dropna(how="all").fillna("").apply(lambda column: column.str.strip())
    return rows.assign(img_type=rows["img_type"].str.lower())


def _parse_times(texts: pd.Series, path: Path) -> pd.Series:
    """The one reading that fits every row. A day above 12 anywhere tells day from month."""
    texts = (
        texts.str.replace("T", " ")
        .str.rstrip("Z")
        .str.replace(r"( \d+:\d+)$", r"\1:00", regex=True)
    )
    readings = [
        pd.to_datetime(texts, format=f"{day} %H:%M:%S", errors="coerce") for day in _DATE_FORMATS
    ]
    whole = [reading for reading in readings if reading.notna().all()]
    advice = "save time_utc as 2019-05-12 18:30:00"
    if not whole:
        unread = texts[max(readings, key=pd.Series.count).isna()]
        raise InputError(
            f"{path}: line {unread.index[0] + 2} has the time {unread.iloc[0]!r}; {advice}"
        )
    if not all(reading.equals(whole[0]) for reading in whole):
        raise InputError(f"{path}: {texts.iloc[0]!r} could be day or month first; {advice}")
    return whole[0]

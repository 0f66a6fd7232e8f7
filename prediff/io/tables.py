"""CSV that spreadsheets and Python's `csv` module both read as meant."""

import re
from pathlib import Path

import pandas as pd

from prediff.atomic import atomic_write

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking a name for a formula."""
    return _FORMULA.sub("'", name)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in UTF-8, with ISO times in UTC and blanks for what is unknown."""
    table = table.rename(columns=as_text)
    for name in {"place"} & set(table.columns):
        table[name] = table[name].map({each: as_text(each) for each in table[name].unique()})
    for name in table.select_dtypes("datetime"):  # Each time is formatted once, not in every row.
        times = table[name].astype("category")
        table[name] = times.cat.rename_categories(times.cat.categories.strftime(TIME_FORMAT))
    with atomic_write(path) as temporary:
        table.to_csv(temporary, index=False, float_format="%.6g", encoding="utf-8")

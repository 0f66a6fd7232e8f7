"""Which months are for training, validation and testing."""

from pathlib import Path
from typing import Any

from prediff.data.sevir.catalog import SplitName
from prediff.errors import InputError
from prediff.experiments.enso.anomalies import CLIMATE_YEARS, to_series
from prediff.experiments.enso.files import read_months
from prediff.experiments.enso.icar import icar_folder, read_runs
from prediff.experiments.enso.index import CONTEXT_MONTHS, WINDOW_MONTHS
from prediff.experiments.enso.series import MONTH, Series, january, year_of
from prediff.io.readers.files import existing_paths

TEST_YEAR, VALIDATION_YEARS = 1980, 10


class Splits:
    """ICAR-ENSO's published split, or a monthly file's years.

    In a file, test windows begin in `test_year` or later. Validation has its targets in the ten
    years before, and training and the climatology have the years before those.

    Attributes:
        icar: The archive's folder, if it is that.
        source: The producer that the file names.
    """

    def __init__(self, paths: list[Path], reading: dict[str, Any], test_year: int) -> None:
        if unused := sorted(reading.keys() - {"variable"}):
            raise InputError(f"{unused[0]}: is for radar files, not for SST")
        if not paths:
            raise InputError("no SST file was given")
        self.name, self.icar = str(paths[0]), icar_folder(existing_paths(paths))
        self.test_year, self.validation_year = test_year, test_year - VALIDATION_YEARS
        self.source = "ICAR-ENSO"
        if self.icar:
            return
        field = read_months(paths, reading.get("variable"))
        self.source = field.attrs["source"]
        first, last = map(year_of, field["time"].values.astype("datetime64[M]")[[0, -1]])
        year = max(last - (last - first) // 4, first + CLIMATE_YEARS + VALIDATION_YEARS)
        self._hint = f"it has {first} to {last}" + (
            f"; try test_year={year} to train, and --test-year {year} to evaluate"
            if year <= last - 2 and year != test_year
            else ""
        )
        try:
            self._whole = to_series(field, self.name, self.validation_year)
        except InputError as error:
            raise InputError(f"{error} ({self._hint})") from error

    def __getitem__(self, split: SplitName) -> list[Series]:
        """The series of a split. There is at least one window in them."""
        if self.icar:
            return read_runs(self.icar, split)
        months, first = self._whole.months, self.validation_year
        validation, test = january(first), january(self.test_year)
        chosen, when = {
            "train": (months < validation, f"before {first}"),
            "validation": (
                (months >= validation - CONTEXT_MONTHS * MONTH) & (months < test),
                f"from {first - 1} to {self.test_year - 1}",
            ),
            "test": (months >= test, f"from {self.test_year} on"),
        }[split]
        series = self._whole.only(chosen)
        if not len(series.starts):
            raise InputError(
                f"{self.name}: has no {WINDOW_MONTHS} months in a row {when}, "
                f"for the {split} split ({self._hint})"
            )
        return [series]

"""An ensemble in the making, and its layout as a Dataset or file."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.forecasting.situation import Situation
from prediff.progress import progress_bar
from prediff.radar.grid import GRID_MAPPING
from prediff.radar.netcdf import ImageVariable, write_netcdf
from prediff.radar.readers import FORECAST_ATTRIBUTE
from prediff.radar.series import RATE_ATTRS

FORMAT_VERSION = 1
DEFAULT_THRESHOLDS = (0.1, 1.0, 5.0, 10.0)
# Rates are whole multiples of this many mm/h. It is a power of two, so the file's 16-bit integers
# decode to exactly the numbers from which the probabilities were counted.
RATE_STEP = np.float32(1 / 64)

RATES = ImageVariable(
    "precip_intensity", "realization", RATE_ATTRS | {"long_name": "rain rate"}, RATE_STEP
)
PROBABILITY = ImageVariable(
    "exceedance_probability",
    "threshold",
    {"long_name": "share of members with a rain rate at or above the threshold", "units": "1"},
)
INFLOW_ATTRS = {
    "long_name": "whether the rain here comes from outside radar coverage",
    "comment": "Where set, no observation stands behind the forecast; treat it as unknown.",
    "flag_values": np.array([0, 1], np.int8),
    "flag_meanings": "observed unobserved",
}


class Ensemble:
    """Members that are made as they are consumed, once, by `to_dataset` or `to_netcdf`.

    `report` gives the variables that are known only after the last member.
    """

    def __init__(
        self,
        situation: Situation,
        fields: Iterator[np.ndarray],
        members: int,
        leads: int,
        thresholds: Sequence[float],
        attrs: dict[str, Any],
        report: Callable[[], xr.Dataset] = xr.Dataset,
    ) -> None:
        self.thresholds = np.unique(np.asarray(thresholds, np.float64))
        if not (np.isfinite(self.thresholds) & (self.thresholds > 0)).all():
            raise InputError(f"thresholds must be rates above 0 mm/h, not {list(thresholds)}")
        self.situation, self.members, self.leads = situation, members, leads
        self._fields, self._attrs, self._report = fields, attrs, report
        self._variables = [RATES, PROBABILITY] if len(self.thresholds) else [RATES]
        self._as_input = (slice(None), *situation.grid.north_up)

    def __str__(self) -> str:
        situation, (rows, columns) = self.situation, self.situation.grid.shape
        return (
            f"{self.members} x {self.leads} x {rows} x {columns} (member, lead, y, x), "
            f"every {situation.step_minutes:g} min from {situation.start} UTC"
        )

    def to_dataset(self) -> xr.Dataset:
        dataset = self._header()
        arrays = {
            variable.name: np.empty([dataset.sizes[name] for name in variable.dims], np.float32)
            for variable in self._variables
        }
        for variable, index, images in self._images():
            arrays[variable.name][index] = images
        mapping = self._mapping()
        return dataset.assign(self._report()).assign(
            {v.name: (v.dims, arrays[v.name], v.attrs | mapping) for v in self._variables}
        )

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Write member by member, so that memory does not grow with their number."""
        with atomic_write(Path(path)) as temporary:
            write_netcdf(temporary, self._header(), self._variables, self._images(), self._report)

    def _images(self) -> Iterator[tuple[ImageVariable, int, np.ndarray]]:
        """Each member and then each probability, as (time, y, x) in the input's orientation."""
        coverage = np.where(self.situation.coverage, np.float32(RATE_STEP), np.nan)
        counts = np.zeros((len(self.thresholds), self.leads, *coverage.shape), np.uint16)
        unknown = np.zeros(counts.shape[1:], bool)
        with progress_bar("members") as show:
            for member, field in zip(range(self.members), self._fields, strict=True):
                rates = np.empty(field.shape, np.float32)
                for lead, rate in enumerate(rates):  # A frame at a time stays in the cache.
                    np.rint(np.multiply(field[lead], 1 / RATE_STEP, out=rate), out=rate)
                    rate *= coverage
                    unknown[lead] |= np.isnan(rate)
                    for count, threshold in zip(counts[:, lead], self.thresholds, strict=True):
                        count += rate >= np.float32(threshold)
                yield RATES, member, rates[self._as_input]
                show((member + 1) / self.members)
        for index, count in enumerate(counts):
            share = np.where(unknown, np.nan, count / np.float32(self.members))
            yield PROBABILITY, index, share[self._as_input]

    def _mapping(self) -> dict[str, str]:
        return {"grid_mapping": GRID_MAPPING} if self.situation.grid.mapping else {}

    def _header(self) -> xr.Dataset:
        situation = self.situation
        periods = situation.step * np.arange(1, self.leads + 1)
        inflow = np.isnan(situation.extrapolate(self.leads)) & situation.coverage
        coords = {
            "realization": (
                "realization",
                np.arange(self.members, dtype=np.int32),
                {"standard_name": "realization", "units": "1"},
            ),
            "time": ("time", situation.start + periods, {"standard_name": "time"}),
            "forecast_reference_time": (
                (),
                situation.start,
                {"standard_name": "forecast_reference_time"},
            ),
            "forecast_period": ("time", periods, {"standard_name": "forecast_period"}),
            **situation.grid.coords,
        }
        if len(self.thresholds):
            coords["threshold"] = ("threshold", self.thresholds, RATE_ATTRS)
        attrs = {
            "Conventions": "CF-1.8",
            "title": "Ensemble precipitation nowcast",
            "history": f"Made by prediff {version('prediff')}",
            "prediff_version": version("prediff"),
            FORECAST_ATTRIBUTE: np.int32(FORMAT_VERSION),
            **self._attrs,
            "missing_context_times": " ".join(map(str, situation.missing_times)),
            "invalid_input_pixels": situation.invalid_pixels,
        }
        flag = (
            ("time", "y", "x"),
            inflow[self._as_input].astype(np.int8),
            INFLOW_ATTRS | self._mapping(),
        )
        return xr.Dataset({"unobserved_inflow": flag}, coords, attrs)

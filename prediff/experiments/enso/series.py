"""Consecutive months of anomalies, and the windows in them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from prediff.experiments.enso.cells import regrid
from prediff.experiments.enso.index import WINDOW_MONTHS, box_mean

MONTH = np.timedelta64(1, "M")


@dataclass(frozen=True)
class Series:
    """Anomalies of sea-surface temperature on cells of 5 degrees.

    Attributes:
        name: What messages call it.
        months: Consecutive, as datetime64[M].
        lat, lon: The cells' centres, ascending, in degrees north and east.
        sst: (month, lat, lon) in kelvin; NaN on land and in missing months.
        nino: The true index of the three months that begin with each month.
    """

    name: str
    months: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    sst: np.ndarray
    nino: np.ndarray

    @property
    def observed(self) -> np.ndarray:
        """Which months have data in the Nino3.4 box."""
        return np.isfinite(box_mean(self.sst, self.lat, self.lon))

    @property
    def starts(self) -> np.ndarray:
        """The first months, as positions, of the windows in which no month is missing."""
        if len(self.months) < WINDOW_MONTHS:
            return np.zeros(0, int)
        return np.flatnonzero(sliding_window_view(self.observed, WINDOW_MONTHS).all(1))

    def only(self, chosen: np.ndarray | slice) -> Self:
        """Some consecutive months."""
        months, sst, nino = self.months[chosen], self.sst[chosen], self.nino[chosen]
        return replace(self, months=months, sst=sst, nino=nino)

    def on(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """The anomalies on other cells."""
        return regrid(self.sst, self.lat, self.lon, lat, lon)

    def array(self) -> xr.DataArray:
        coords = {"time": self.months.astype("datetime64[s]"), "lat": self.lat, "lon": self.lon}
        return xr.DataArray(self.sst, coords, tuple(coords), "sst", {"units": "K"})


def january(year: int) -> np.datetime64:
    return np.datetime64(year - 1970, "Y").astype("datetime64[M]")


def year_of(month: np.datetime64) -> int:
    return int(month.astype("datetime64[Y]").astype(int)) + 1970


def calendar_months(times: np.ndarray) -> np.ndarray:
    """0 for January to 11 for December."""
    return times.astype("datetime64[M]").astype(int) % 12

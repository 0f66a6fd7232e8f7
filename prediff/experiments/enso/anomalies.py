"""From a file's temperatures, whatever their units, to a series of anomalies."""

import logging

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.experiments.enso.cells import cells_over, regrid
from prediff.experiments.enso.index import box_mean, in_box, mean_of_known, seasons
from prediff.experiments.enso.series import MONTH, Series, calendar_months, january, year_of

logger = logging.getLogger(__name__)
CLIMATE_YEARS = 10  # the fewest that make a climatology
LARGEST_ANOMALY = 8
# A value so far from the tropical sea's is an undeclared mark for land or ice, such as -999.
WIDEST_RANGE = 40


def to_series(field: xr.DataArray, name: str, *climate_ends: int) -> Series:
    """Anomalies stay as they are. Temperatures lose each cell's mean of each calendar month.

    Args:
        field: What `read_months` gives.
        name: What messages call it.
        climate_ends: The means are of the years before the first of these that leaves enough.
    """
    sst, lat, lon = field.values.copy(), field["lat"].values, field["lon"].values
    given, box = field["time"].values.astype("datetime64[M]"), sst[:, in_box(lat, lon)]
    if not (plausible := box[(box > -LARGEST_ANOMALY) & (box < 320)]).size:
        raise InputError(f"{name}: has no temperatures in the Nino3.4 box")
    usual = np.median(plausible)
    sst[np.abs(sst - usual) > WIDEST_RANGE] = np.nan
    if usual > LARGEST_ANOMALY:
        _remove_climate(sst, given, name, climate_ends)

    months = np.arange(given[0], given[-1] + MONTH, MONTH)
    places, cells = np.searchsorted(months, given), (cells_over(lat), cells_over(lon))
    coarse = np.full((len(months), *map(len, cells)), np.nan, np.float32)
    monthly = np.full(len(months) + 2, np.nan)
    coarse[places], monthly[places] = regrid(sst, lat, lon, *cells), box_mean(sst, lat, lon)
    return Series(name, months, *cells, coarse, seasons(monthly))


def _remove_climate(sst: np.ndarray, months: np.ndarray, name: str, ends: tuple[int, ...]) -> None:
    enough = [end for end in ends if (months < january(end)).sum() >= 12 * CLIMATE_YEARS]
    if not enough:
        raise InputError(
            f"{name}: holds temperatures, and under {CLIMATE_YEARS} years before {ends[-1]} "
            "to take their climatology from; give more years, or anomalies"
        )
    base = months < january(enough[0])
    years = year_of(months[0]), year_of(months[base][-1])
    logger.info("%s: anomalies are from the monthly means of %d to %d", name, *years)
    for month in range(12):
        same = calendar_months(months) == month
        sst[same] -= mean_of_known(sst[same & base], 0)

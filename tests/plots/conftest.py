import numpy as np
import pytest
import xarray as xr

from prediff.geometry.grid import Grid
from prediff.io.series import radar_array

START, STEP = np.datetime64("2024-07-01T12:00", "s"), np.timedelta64(600, "s")
# 240 km by 200 km around Utrecht.
DUTCH = Grid.from_corner(
    -120_000, 100_000, (4000, 4000), (50, 60), "+proj=laea +lat_0=52.09 +lon_0=5.12 +ellps=WGS84"
)


@pytest.fixture(scope="session")
def forecast_of():
    """A forecast with these rates (member, lead, y, x), ten minutes apart."""

    def build(rates, grid=DUTCH):
        periods = STEP * np.arange(1, rates.shape[1] + 1)
        variables = {
            "precip_intensity": (("realization", "time", "y", "x"), rates, {"units": "mm h-1"}),
            "unobserved_inflow": (("time", "y", "x"), np.zeros(rates.shape[1:], "i1")),
        }
        coords = {"realization": range(len(rates)), "time": START + periods, **grid.coords}
        coords |= {"forecast_period": ("time", periods), "forecast_reference_time": START}
        return xr.Dataset(variables, coords, {"prediff_format_version": 1})

    return build


@pytest.fixture
def forecast(forecast_of):
    """Member m rains 6 (m + 1) mm/h in the north-west, and the south-east corner has no radar.

    At the second of six leads, the south-west corner is inflow.
    """
    rates = np.zeros((4, 6, 50, 60), "f4")
    rates[..., :25, :30] = 6 * np.arange(1, 5)[:, None, None, None]
    rates[..., 40:, 50:] = np.nan
    forecast = forecast_of(rates)
    forecast["unobserved_inflow"][1, 40:, :10] = 1
    return forecast


@pytest.fixture
def radar():
    """3 mm/h everywhere, from 20 minutes before the start to the last lead."""
    return radar_array(np.full((9, 50, 60), 3, "f4"), START + STEP * np.arange(-2, 7), DUTCH)

"""Maps of the ensemble's statistics, for rates and for totals."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.boxes import Box, split_evenly
from prediff.geometry.grid import Grid
from prediff.io.writers import ImageStream
from prediff.io.writers.images import ImageVariable, Piece
from prediff.nowcast.ensemble import DEFAULT_THRESHOLDS, INFLOW, checked_levels
from prediff.progress import progress_bar

TILE_VALUES = 2**25  # of all members at one lead
MAX_RADIUS_PIXELS = 200


def _variable(name: str, outer: str, units: str, meaning: str) -> ImageVariable:
    return ImageVariable(name, tuple(outer.split()), {"long_name": meaning, "units": units})


MEAN = _variable("rate_mean", "time", "mm h-1", "ensemble mean of the rain rate")
SPREAD = _variable("rate_spread", "time", "mm h-1", "standard deviation of the members' rain rate")
QUANTILE = _variable("rate_quantile", "time quantile", "mm h-1", "quantile of the rain rate")
NEARBY = _variable(
    "neighbourhood_probability",
    "time threshold",
    "1",
    "share of members that reach the threshold anywhere within the radius",
)
TOTAL = _variable("total", "duration realization", "mm", "each member's rain since the start")
TOTAL_MEAN = _variable("total_mean", "duration", "mm", "ensemble mean of the total")
TOTAL_QUANTILE = _variable("total_quantile", "duration quantile", "mm", "quantile of the total")
TOTAL_PROBABILITY = _variable(
    "total_probability", "duration amount", "1", "share of members whose total reaches the amount"
)


def product_maps(
    forecast: xr.Dataset,
    *,
    quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    durations: Sequence[float] = (),
    amounts: Sequence[float] = (1, 5, 10, 20),
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS,
    radius_km: float = 10,
) -> ImageStream:
    """Statistics of a forecast, to `save` or to collect with `to_dataset`.

    Totals run from the start for each of `durations` in minutes, by default the whole lead. Each
    member is summed before any statistic is taken. A scenario gets no probabilities.
    """
    minutes = forecast["forecast_period"].values / np.timedelta64(1, "m")
    ends = np.unique(np.asarray(durations or minutes[-1:], float))
    if not np.isin(ends, minutes).all():
        raise InputError(
            f"a duration must be a lead of the forecast: "
            f"{minutes[0]:g}, {2 * minutes[0]:g}, ... {minutes[-1]:g} minutes"
        )
    if not all(0 <= quantile <= 1 for quantile in quantiles):
        raise InputError(f"quantiles must be from 0 to 1, not {list(quantiles)}")
    grid = Grid.of(forecast)
    if not 0 <= radius_km <= MAX_RADIUS_PIXELS * grid.pixel_km:
        raise InputError(f"the radius must be from 0 to {MAX_RADIUS_PIXELS * grid.pixel_km:.0f} km")

    coords = {
        "quantile": (np.unique(np.asarray(quantiles, float)), "1", "quantile"),
        "duration": (ends, "min", "time since the start over which rain is summed"),
    }
    variables = [MEAN, SPREAD, QUANTILE, TOTAL, TOTAL_MEAN, TOTAL_QUANTILE, INFLOW]
    if "guidance" not in forecast.attrs:
        coords["threshold"] = checked_levels(thresholds, "thresholds"), "mm h-1", "rain rate"
        coords["amount"] = checked_levels(amounts, "amounts"), "mm", "depth of rain"
        variables += [NEARBY, TOTAL_PROBABILITY]
    header = xr.Dataset(
        coords=forecast["precip_intensity"].drop_encoding().coords,
        attrs=forecast.attrs | {"neighbourhood_radius_km": radius_km},
    ).assign_coords(
        {
            name: (name, v, {"units": units, "long_name": text})
            for name, (v, units, text) in coords.items()
        }
    )
    tiles = split_evenly(grid.shape, math.isqrt(TILE_VALUES // forecast.sizes["realization"]))

    def pieces() -> Iterator[Piece]:
        with progress_bar("products") as show:
            for number, tile in enumerate(tiles):
                for variable, index, images in _tile(
                    forecast, header, tile, _disc(radius_km, grid)
                ):
                    yield Piece(variable, (index,), tile.region, images)
                show((number + 1) / len(tiles))

    return ImageStream(header, variables, tiles[0].shape, pieces())


def _tile(
    forecast: xr.Dataset, header: xr.Dataset, tile: Box, disc: np.ndarray
) -> Iterator[tuple[ImageVariable, int, np.ndarray]]:
    wider = tile.grown(max(disc.shape) // 2) & Box.of(forecast["precip_intensity"].shape[2:])
    inner, quantiles = tile.within(wider).region, header["quantile"].values
    minutes, durations = (
        forecast["forecast_period"].values / np.timedelta64(1, "m"),
        list(header["duration"].values),
    )
    summed = np.zeros((forecast.sizes["realization"], *tile.shape), np.float32)
    for lead, elapsed in enumerate(minutes):
        around = forecast["precip_intensity"][:, lead, *wider.region].values
        rates = around[:, *inner]
        mean = rates.mean(0)
        yield MEAN, lead, mean
        yield SPREAD, lead, rates.std(0, ddof=int(len(rates) > 1))
        yield QUANTILE, lead, member_quantiles(rates, quantiles)
        yield INFLOW, lead, forecast[INFLOW.name][lead, *tile.region].values
        if "threshold" in header.dims:
            nearby = [
                np.mean(
                    [cv2.dilate(hit.view(np.uint8), disc)[inner] for hit in around >= threshold],
                    0,
                    np.float32,
                )
                for threshold in header["threshold"].values.astype(np.float32)
            ]
            yield NEARBY, lead, np.where(np.isnan(mean), np.nan, nearby)
        summed += rates
        if elapsed in durations:
            totals, index = summed / np.float32(60 / minutes[0]), durations.index(elapsed)
            yield TOTAL, index, totals
            yield TOTAL_MEAN, index, (mean := totals.mean(0))
            yield TOTAL_QUANTILE, index, member_quantiles(totals, quantiles)
            if "amount" in header.dims:
                shares = [
                    (totals >= amount).mean(0)
                    for amount in header["amount"].values.astype(np.float32)
                ]
                yield TOTAL_PROBABILITY, index, np.where(np.isnan(mean), np.nan, shares)


def member_quantiles(members: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """As `np.quantile` over the first axis, which is many times slower on maps."""
    ranked = np.moveaxis(members, 0, -1).copy()
    ranked.sort()
    places = quantiles * (len(members) - 1)
    weights = np.maximum(1 - np.abs(np.arange(len(members))[:, None] - places), 0)
    return np.moveaxis(ranked @ weights.astype(np.float32), -1, 0)


def _disc(radius_km: float, grid: Grid) -> np.ndarray:
    y, x = (np.arange(-(n := int(radius_km / km + 1e-6)), n + 1) * km for km in grid.spacing_km)
    return (np.hypot(y[:, None], x) <= radius_km * (1 + 1e-6)).astype(np.uint8)

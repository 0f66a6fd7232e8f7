"""Maps of the ensemble's statistics, for rates and for totals."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cv2
import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.boxes import Box, split_evenly
from prediff.geometry.grid import Grid
from prediff.io.destination import KIND_ATTRIBUTE
from prediff.io.schema import (
    DEFAULT_THRESHOLDS,
    FLAG_ATTRS,
    INFLOW,
    PROBABILITY,
    RATES,
    checked_levels,
    lead_minutes,
    step_minutes,
    whole_axes,
)
from prediff.io.writers import ImageStream
from prediff.io.writers.images import ImageVariable, Piece
from prediff.progress import progress_bar

TILE_VALUES = 2**25  # of all members at one lead
MAX_RADIUS_PIXELS = 200
DEFAULT_QUANTILES = (0.1, 0.5, 0.9)
DEFAULT_AMOUNTS = (1.0, 5.0, 10.0, 20.0)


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
TOTAL_INFLOW = ImageVariable(
    "total_unobserved_inflow",
    ("duration",),
    {"long_name": "whether any of the total may come from outside radar coverage"} | FLAG_ATTRS,
    dtype="i1",
)
USUAL = (MEAN, SPREAD, QUANTILE, NEARBY, INFLOW)
USUAL_TOTALS = (TOTAL, TOTAL_MEAN, TOTAL_QUANTILE, TOTAL_PROBABILITY, TOTAL_INFLOW)
# The forecast's own probabilities, counted anew so that any threshold can be asked for.
AT_PIXEL = ImageVariable(PROBABILITY.name, ("time", "threshold"), PROBABILITY.attrs)


def product_maps(
    forecast: xr.Dataset,
    *,
    quantiles: Sequence[float] = DEFAULT_QUANTILES,
    durations: Sequence[float] = (),
    amounts: Sequence[float] = DEFAULT_AMOUNTS,
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS,
    radius_km: float = 10,
    variables: Sequence[str] = (),
    leads: Sequence[float] = (),
) -> ImageStream:
    """Statistics of a forecast, to `save` or to collect with `to_dataset`.

    Each member is summed before any statistic of totals is taken. A scenario gets no probabilities.

    Args:
        forecast: A forecast or scenario, or a selection of its members, leads or pixels.
        quantiles: From 0 to 1, of rates and of totals.
        durations: The leads in minutes at which totals end; by default the last. Totals begin at
            the start, or one step before the first lead of a forecast that was cut in time.
        amounts: The totals in mm that get probabilities.
        thresholds: The rates in mm/h that get probabilities.
        radius_km: The radius of `neighbourhood_probability`.
        variables: Make only these; they may be maps of the forecast itself. GeoTIFF takes one.
        leads: Make the maps of rates only at these minutes.

    Example:
        `prediff.product_maps(forecast, variables=["total_mean"]).save("total.tif")`
    """
    forecast = whole_axes(forecast)
    minutes, steps, grid = lead_minutes(forecast), step_minutes(forecast), Grid.of(forecast)
    if not len(quantiles) or not all(0 <= quantile <= 1 for quantile in quantiles):
        raise InputError(f"quantiles must be from 0 to 1, not {list(quantiles)}")
    if not 0 <= radius_km <= MAX_RADIUS_PIXELS * grid.pixel_km:
        raise InputError(f"the radius must be from 0 to {MAX_RADIUS_PIXELS * grid.pixel_km:.0f} km")
    shown = _positions(leads if len(leads) else minutes, minutes, "lead")
    ends = _positions(durations if len(durations) else minutes[-1:], minutes, "duration")
    coords = {
        "quantile": (np.unique(np.asarray(quantiles, float)), "1", "quantile"),
        "duration": (minutes[ends], "min", "lead at which the total ends"),
        "threshold": (checked_levels(thresholds, "thresholds"), "mm h-1", "rain rate"),
        "amount": (checked_levels(amounts, "amounts"), "mm", "depth of rain"),
    }
    made = _choose(forecast, variables, [name for name, (v, *_) in coords.items() if not len(v)])
    attrs = {
        KIND_ATTRIBUTE: "products",
        "neighbourhood_radius_km": radius_km,
        "totals_from_minutes": minutes[0] - steps[0],
    }
    header = xr.Dataset(
        coords=forecast[RATES.name][:, shown].drop_encoding().coords, attrs=forecast.attrs | attrs
    ).assign_coords(
        {
            name: (name, values, {"units": units, "long_name": text})
            for name, (values, units, text) in coords.items()
            if any(name in variable.outer for variable in made)
        }
    )
    tiles = split_evenly(grid.shape, math.isqrt(TILE_VALUES // forecast.sizes["realization"]))
    disc = _disc(radius_km if NEARBY in made else 0, grid)

    def pieces() -> Iterator[Piece]:
        with progress_bar("products") as show:
            for number, tile in enumerate(tiles):
                yield from _Tile(forecast, header, made, tile, disc).pieces(shown, ends)
                show((number + 1) / len(tiles))

    return ImageStream(header, made, tiles[0].shape, pieces, sources=_files_of(forecast))


def stored_maps(
    dataset: xr.Dataset, variables: Sequence[str], leads: Sequence[float]
) -> ImageStream:
    """Some of the maps of a products file, to `save` in another format."""
    held = _images(dataset)
    if (unknown := sorted(set(variables) - held.keys())) or not variables:
        asked = f"has no {', '.join(unknown)}" if variables else "holds products already"
        source = dataset.encoding.get("source")
        raise InputError(f"{source}: {asked}; give --variable ({', '.join(held)})")
    if len(leads):
        dataset = dataset.isel(time=_positions(leads, lead_minutes(dataset), "lead"))
    chosen, whole = [held[name] for name in variables], Box.of(Grid.of(dataset).shape)

    def pieces() -> Iterator[Piece]:
        for variable in chosen:
            for index in np.ndindex(dataset[variable.name].shape[:-2]):
                yield Piece(variable, index, whole.region, dataset[variable.name][index].values)

    header = dataset.drop_vars(list(held)).drop_encoding()
    header = header.assign_attrs({KIND_ATTRIBUTE: "products"})
    return ImageStream(header, chosen, whole.shape, pieces, sources=_files_of(dataset))


def member_quantiles(members: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """As `np.quantile` over the first axis, which is many times slower on maps."""
    ranked = np.moveaxis(members, 0, -1).copy()
    ranked.sort()
    places = quantiles * (len(members) - 1)
    weights = np.maximum(1 - np.abs(np.arange(len(members))[:, None] - places), 0)
    return np.moveaxis(ranked @ weights.astype(np.float32), -1, 0)


class _Tile:
    """Makes the maps of one tile, a lead at a time."""

    def __init__(
        self,
        forecast: xr.Dataset,
        header: xr.Dataset,
        variables: list[ImageVariable],
        tile: Box,
        disc: np.ndarray,
    ) -> None:
        self.forecast, self.header, self.variables = forecast, header, variables
        self.tile, self.disc = tile, disc
        self.wider = tile.grown(max(disc.shape) // 2) & Box.of(Grid.of(forecast).shape)
        self.inner = tile.within(self.wider).region

    def pieces(self, shown: list[int], ends: list[int]) -> Iterator[Piece]:
        of_totals = [each for each in self.variables if each.outer[0] == "duration"]
        of_rates = [each for each in self.variables if each not in of_totals]
        summed = np.zeros((self.forecast.sizes["realization"], *self.tile.shape), np.float32)
        unobserved = np.zeros(self.tile.shape, bool)
        for lead, minutes in enumerate(step_minutes(self.forecast)):
            mapped, counted = of_rates and lead in shown, of_totals and lead <= ends[-1]
            if not mapped and not counted:
                continue
            around = self.forecast[RATES.name].variable[:, lead, *self.wider.region].values
            if mapped:
                yield from self._pieces(of_rates, shown.index(lead), self._of_rates(lead, around))
            if counted:
                summed += around[:, *self.inner] * np.float32(minutes)
                unobserved = unobserved | (self._stored(INFLOW.name, lead) > 0)
                if lead in ends:
                    makers = self._of_totals(summed / np.float32(60), unobserved)
                    yield from self._pieces(of_totals, ends.index(lead), makers)

    def _pieces(
        self,
        variables: list[ImageVariable],
        index: int,
        makers: dict[str, Callable[[], np.ndarray]],
    ) -> Iterator[Piece]:
        for variable in variables:
            images = makers[variable.name]()
            if variable.outer[0] == "realization":
                for member, image in enumerate(images):
                    yield Piece(variable, (member, index), self.tile.region, image)
            else:
                yield Piece(variable, (index,), self.tile.region, images)

    def _of_rates(self, lead: int, around: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
        rates = around[:, *self.inner]
        return {name: partial(self._stored, name, lead) for name in _images(self.forecast)} | {
            RATES.name: lambda: rates,
            MEAN.name: lambda: rates.mean(0),
            SPREAD.name: lambda: rates.std(0, ddof=int(len(rates) > 1)),
            QUANTILE.name: lambda: member_quantiles(rates, self.header["quantile"].values),
            AT_PIXEL.name: lambda: self._shares(rates, "threshold"),
            NEARBY.name: lambda: self._shares(around, "threshold", nearby=True),
        }

    def _of_totals(
        self, totals: np.ndarray, unobserved: np.ndarray
    ) -> dict[str, Callable[[], np.ndarray]]:
        return {
            TOTAL.name: lambda: totals,
            TOTAL_MEAN.name: lambda: totals.mean(0),
            TOTAL_QUANTILE.name: lambda: member_quantiles(totals, self.header["quantile"].values),
            TOTAL_PROBABILITY.name: lambda: self._shares(totals, "amount"),
            TOTAL_INFLOW.name: lambda: unobserved,
        }

    def _stored(self, name: str, lead: int) -> np.ndarray:
        return self.forecast[name].variable[lead, *self.tile.region].values

    def _shares(self, members: np.ndarray, levels: str, nearby: bool = False) -> np.ndarray:
        """The share of members that reach each level; NaN where any of them is missing."""
        whole, radius = Box.of(members.shape[1:]), max(self.disc.shape) // 2
        counts = np.zeros((self.header.sizes[levels], *whole.shape), np.uint16)
        for count, level in zip(counts, self.header[levels].values.astype(np.float32), strict=True):
            for member in members:
                hit = (member >= level).view(np.uint8)
                left, top, width, height = cv2.boundingRect(hit)
                if width:  # The work follows the wet area.
                    wet = (Box(top, left, top + height, left + width).grown(radius) & whole).region
                    count[wet] += np.asarray(
                        cv2.dilate(hit[wet], self.disc) if nearby else hit[wet]
                    )
        shares = np.where(np.isnan(members.max(0)), np.nan, counts / np.float32(len(members)))
        return shares[:, *self.inner] if nearby else shares


def _choose(forecast: xr.Dataset, names: Sequence[str], empty: list[str]) -> list[ImageVariable]:
    """The variables to make, of those whose axes are not `empty`."""
    barred = {*empty, *(("threshold", "amount") if "guidance" in forecast.attrs else ())}
    offered = _images(forecast) | {each.name: each for each in (*USUAL, *USUAL_TOTALS, AT_PIXEL)}
    offered = {name: each for name, each in offered.items() if not barred & set(each.outer)}
    if unknown := [name for name in names if name not in offered]:
        raise InputError(f"there is no variable {unknown[0]}; choose from {', '.join(offered)}")
    usual = [each.name for each in (*USUAL, *USUAL_TOTALS) if each.name in offered]
    return [offered[name] for name in dict.fromkeys(names or usual)]


def _images(dataset: xr.Dataset) -> dict[str, ImageVariable]:
    return {
        str(name): ImageVariable(
            str(name),
            tuple(map(str, values.dims[:-2])),
            values.attrs,
            dtype="i1" if values.dtype == np.int8 else "f4",
        )
        for name, values in dataset.data_vars.items()
        if values.dims[-2:] == ("y", "x") and values.ndim > 2
    }


def _positions(asked: Sequence[float] | np.ndarray, minutes: np.ndarray, what: str) -> list[int]:
    matches = np.isclose(np.asarray(asked, float)[:, None], minutes)
    if not matches.any(1).all():
        leads = [f"{each:g}" for each in minutes]
        listed = ", ".join(leads if len(leads) < 5 else [*leads[:2], "...", leads[-1]])
        raise InputError(f"a {what} must be a lead of the forecast: {listed} minutes")
    return np.flatnonzero(matches.any(0)).tolist()


def _files_of(dataset: xr.Dataset) -> list[str]:
    return [dataset.encoding["source"]] if "source" in dataset.encoding else []


def _disc(radius_km: float, grid: Grid) -> np.ndarray:
    y, x = (np.arange(-(n := int(radius_km / km + 1e-6)), n + 1) * km for km in grid.spacing_km)
    return (np.hypot(y[:, None], x) <= radius_km * (1 + 1e-6)).astype(np.uint8)

"""The layout of a forecast: members, probabilities, and where the rain is unknown."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.io.readers.source import FORECAST_ATTRIBUTE
from prediff.io.series import RATE_ATTRS
from prediff.io.writers import ImageStream
from prediff.io.writers.images import ImageVariable, Piece
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.variance import VarianceSplit
from prediff.progress import progress_bar

FORMAT_VERSION = 1
DEFAULT_THRESHOLDS = (0.1, 1.0, 5.0, 10.0)
# Rates are whole multiples of this many mm/h. It is a power of two, so the file's 16-bit integers
# decode to exactly the numbers from which the probabilities were counted.
RATE_STEP = np.float32(1 / 64)

RATES = ImageVariable(
    "precip_intensity", ("realization", "time"), RATE_ATTRS | {"long_name": "rain rate"}, RATE_STEP
)
PROBABILITY = ImageVariable(
    "exceedance_probability",
    ("threshold", "time"),
    {"long_name": "share of members with a rain rate at or above the threshold", "units": "1"},
)
INFLOW = ImageVariable(
    "unobserved_inflow",
    ("time",),
    {
        "long_name": "whether the rain here comes from outside radar coverage",
        "comment": "Where set, no observation stands behind the forecast; treat it as unknown.",
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "observed unobserved",
    },
    dtype="i1",
)


def ensemble_stream(
    inputs: NowcastInput,
    fields: Callable[[Box], Iterator[np.ndarray]],
    tiles: list[Box],
    members: int,
    leads: int,
    thresholds: Sequence[float],
    attrs: dict[str, Any],
    footer: Callable[[], xr.Dataset] = xr.Dataset,
    variance: Callable[[Box], VarianceSplit] | None = None,
) -> ImageStream:
    """`fields` yields each member of a north-up box; `tiles` are in the input's orientation."""
    levels = checked_levels(thresholds, "thresholds")
    grid = inputs.grid

    def pieces() -> Iterator[Piece]:
        with progress_bar("forecasting") as show:
            for number, tile in enumerate(tiles):
                box = tile.mirrored(grid.shape, grid.north_up)
                for variable, index, images in _tile(
                    inputs,
                    box,
                    fields(box),
                    members,
                    leads,
                    levels,
                    variance(box) if variance else None,
                ):
                    yield Piece(variable, index, tile.region, images[(..., *grid.north_up)])
                    if variable is RATES:
                        show((number + (index[0] + 1) / members) / len(tiles))

    variables = [RATES, INFLOW, *([PROBABILITY] if len(levels) else [])]
    variables += VarianceSplit.variables if variance else ()
    header = _header(inputs, members, leads, levels).assign_attrs(attrs)
    return ImageStream(header, variables, tiles[0].shape, pieces(), footer)


def checked_levels(values: Sequence[float], name: str) -> np.ndarray:
    levels = np.unique(np.asarray(values, np.float64))
    if not (np.isfinite(levels) & (levels > 0)).all():
        raise InputError(f"{name} must be above 0, not {list(values)}")
    return levels


def _tile(
    inputs: NowcastInput,
    box: Box,
    fields: Iterator[np.ndarray],
    members: int,
    leads: int,
    thresholds: np.ndarray,
    split: VarianceSplit | None,
) -> Iterator[tuple[ImageVariable, tuple[int, ...], np.ndarray]]:
    covered = inputs.coverage[box.region]
    step_or_nan = np.where(covered, RATE_STEP, np.nan)
    counts = np.zeros((len(thresholds), leads, *box.shape), np.min_scalar_type(members))
    unknown = np.zeros(counts.shape[1:], bool)
    for member, field in zip(range(members), fields, strict=True):
        rates = np.empty(field.shape, np.float32)
        for lead, rate in enumerate(rates):  # A frame at a time stays in the cache.
            np.rint(np.multiply(field[lead], 1 / RATE_STEP, out=rate), out=rate)
            rate *= step_or_nan
            unknown[lead] |= np.isnan(rate)
            for count, threshold in zip(counts[:, lead], thresholds, strict=True):
                count += (rate >= np.float32(threshold)).view(np.uint8)
        if split:
            split.add(rates)
        yield RATES, (member,), rates
    for index, count in enumerate(counts):
        yield PROBABILITY, (index,), np.where(unknown, np.nan, count / np.float32(members))
    for variable, images in split.images() if split else ():
        yield variable, (), images
    yield INFLOW, (), np.isnan(inputs.extrapolate(leads, box)) & covered


def _header(inputs: NowcastInput, members: int, leads: int, thresholds: np.ndarray) -> xr.Dataset:
    periods = inputs.step * np.arange(1, leads + 1)
    numbers = np.arange(members, dtype=np.int32)
    coords = {
        "realization": ("realization", numbers, {"standard_name": "realization", "units": "1"}),
        "time": ("time", inputs.start + periods, {"standard_name": "time"}),
        "forecast_reference_time": (
            (),
            inputs.start,
            {"standard_name": "forecast_reference_time"},
        ),
        "forecast_period": ("time", periods, {"standard_name": "forecast_period"}),
        **inputs.grid.coords,
    }
    if len(thresholds):
        coords["threshold"] = ("threshold", thresholds, RATE_ATTRS)
    attrs = {
        "Conventions": "CF-1.9",
        "title": "Ensemble precipitation nowcast",
        "history": f"Made by prediff {version('prediff')}",
        "prediff_version": version("prediff"),
        FORECAST_ATTRIBUTE: FORMAT_VERSION,
        "missing_context_times": " ".join(map(str, inputs.missing_times)),
        "invalid_input_pixels": inputs.invalid_pixels,
    }
    return xr.Dataset(coords=coords, attrs=attrs)

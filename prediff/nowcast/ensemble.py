"""From a forecaster's members to a forecast: rounded rates, probabilities and inflow."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import xarray as xr

from prediff.geometry.boxes import Box
from prediff.io.schema import (
    INFLOW,
    PROBABILITY,
    RATE_STEP,
    RATES,
    checked_levels,
    forecast_header,
)
from prediff.io.writers import ImageStream
from prediff.io.writers.images import PACKED_FILL, PACKED_MOST, ImageVariable, Piece, reusable
from prediff.nowcast.inflow import Inflow
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.variance import VarianceSplit
from prediff.progress import progress_bar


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
    """A forecast that is made tile by tile as it is saved or collected.

    Args:
        inputs: What the forecast starts from.
        fields: Yields each member (lead, y, x) in mm/h, in a box of the north-up grid. It is
            called anew each time that the stream is used. A dry member is cheapest as
            `np.broadcast_to(np.float32(0), shape)`.
        tiles: The boxes to make, in the input's orientation.
        members: How many members `fields` yields.
        leads: How many leads each has.
        thresholds: The rates in mm/h that get probabilities.
        attrs: More global attributes.
        footer: Gives the variables that are known only after the last member.
        variance: For a forecaster with maps of variance, what makes the members of a box in
            place of `fields`, and splits their variance.
    """
    levels, grid = checked_levels(thresholds, "thresholds"), inputs.grid
    flip, inflow = (..., *grid.north_up), Inflow(inputs, leads)

    def images(box: Box) -> Iterator[tuple[ImageVariable, tuple[int, ...], np.ndarray]]:
        tally = _Tally(inputs.coverage[box.region], leads, levels, members)
        split = variance(box) if variance else None
        made = split.members if split else fields(box)
        for member, field in zip(range(members), made, strict=True):
            packed = [tally.add(lead, field[lead]) for lead in range(leads)]
            for lead, image in enumerate(packed):
                yield RATES, (member, lead), image
            if split:
                split.add(RATES.unpack(np.stack(packed), np.zeros(field.shape, np.float32)))
        for level, lead in np.ndindex(len(levels), leads):
            yield PROBABILITY, (level, lead), tally.share(level, lead)
        for variable, variances in split.images() if split else ():
            yield variable, (), variances
        for lead, flags in enumerate(inflow.flags(box)):
            yield INFLOW, (lead,), flags

    def pieces() -> Iterator[Piece]:
        with progress_bar("forecasting") as show:
            for number, tile in enumerate(tiles):
                for variable, index, image in images(tile.mirrored(grid.shape, grid.north_up)):
                    yield Piece(variable, index, tile.region, image[flip])
                    if variable is RATES and index[1] == leads - 1:
                        show((number + (index[0] + 1) / members) / len(tiles))

    variables = [RATES, INFLOW, *([PROBABILITY] if len(levels) else [])]
    variables += variance(tiles[0]).variables if variance else ()
    header = forecast_header(grid, inputs.start, inputs.step, members, leads, levels).assign_attrs(
        missing_context_times=" ".join(map(str, inputs.missing_times)),
        invalid_input_pixels=inputs.invalid_pixels,
    )
    header = header.assign_attrs(attrs)
    return ImageStream(header, variables, tiles[0].shape, pieces, footer, [inputs.name])


class _Tally:
    """Packs a tile's frames as the file stores them, and counts the members at each threshold.

    Counting packed rates makes the probabilities agree exactly with the stored members.
    """

    def __init__(self, covered: np.ndarray, leads: int, thresholds: np.ndarray, members: int):
        self._covered, self._whole, self._members = covered, bool(covered.all()), members
        self._levels = [int(level) for level in np.ceil(thresholds.astype(np.float32) / RATE_STEP)]
        self._counts: dict[tuple[int, int], np.ndarray] = {}
        self._unknown: dict[int, np.ndarray] = {}

    def add(self, lead: int, frame: np.ndarray) -> np.ndarray:
        """Count a frame in mm/h, and return it packed."""
        peak = (frame.max() if any(frame.strides) else frame[0, 0]) / RATE_STEP
        if peak <= 0.5:
            return self._dry
        if peak < PACKED_MOST:  # Nothing is NaN, so one pass of OpenCV scales, rounds and casts.
            packed = cv2.addWeighted(frame, 1 / float(RATE_STEP), frame, 0, 0, dtype=cv2.CV_16U)
            packed = packed.view(np.int16)
        else:
            packed, peak = RATES.pack(frame), PACKED_MOST
            self._unknown[lead] = (packed < 0) | self._unknown.get(lead, False)
        if not self._whole:
            packed |= self._dry  # Every bit of the fill value is set.
        for index, level in enumerate(self._levels):
            if level <= peak + 1:
                if (index, lead) not in self._counts:
                    kind = np.min_scalar_type(self._members)
                    self._counts[index, lead] = np.zeros(frame.shape, kind)
                self._counts[index, lead] += (packed >= level).view(np.uint8)
        return packed

    def share(self, level: int, lead: int) -> np.ndarray:
        """The share of members at or above a threshold; NaN where any member is missing."""
        share = self._nothing
        if (level, lead) in self._counts:
            share = self._counts.pop((level, lead)) / np.float32(self._members)
            if not self._whole:
                share += self._nothing
        return np.where(self._unknown[lead], np.nan, share) if lead in self._unknown else share

    @cached_property
    def _dry(self) -> np.ndarray:
        return reusable(self._covered, np.int16(0), np.int16(PACKED_FILL))

    @cached_property
    def _nothing(self) -> np.ndarray:
        return reusable(self._covered, np.float32(0), np.float32(np.nan))

"""The one interface of every forecaster, trained or not."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.boxes import Box, split_evenly
from prediff.io.schema import DEFAULT_THRESHOLDS
from prediff.io.series import Time
from prediff.io.writers import ImageStream
from prediff.nowcast.ensemble import ensemble_stream
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.reading import read_input
from prediff.nowcast.variance import VarianceSplit

logger = logging.getLogger(__name__)
MAX_MEMBERS = 1000
MAX_LEAD_MINUTES = 360


def count_leads(lead_minutes: float, step_minutes: float) -> int:
    """A lead is rounded up to whole steps."""
    return math.ceil(lead_minutes / step_minutes - 1e-9)


class Forecaster(ABC):
    """Anything that makes ensembles: a model or a baseline.

    A subclass gives `name` and `sample`.

    Example:
        >>> import prediff
        >>> radar = prediff.simulate_storm(shape=(32, 32), frames=4)
        >>> prediff.load_forecaster("persistence").forecast(radar, lead=10).sizes["time"]
        2
    """

    name: str
    context_frames = 4
    most_members: int | None = None  # 1 for a deterministic forecaster
    tile_pixels: int | None = 768  # Larger grids are forecast in tiles of at most this side.
    training_dates: frozenset[str] = frozenset()  # ISO dates that a model was trained on
    trained_on: list[str] | None = None  # the producers of the training data, for a trained model

    @abstractmethod
    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        """Yield each member as (lead, y, x) in mm/h, in a box of the north-up grid."""

    def provenance(self) -> dict[str, Any]:
        """What identifies this forecaster in the files that it makes."""
        return {"model": self.name}

    def novelty(self, inputs: NowcastInput) -> float:
        """How unlike the training data the frames are, with 1 as the limit; NaN if not known."""
        return math.nan

    def variance_split(
        self, inputs: NowcastInput, members: int, leads: int, seed: int
    ) -> Callable[[Box], VarianceSplit] | None:
        """For a forecaster with maps of variance, what makes each tile's members and maps."""
        return None

    def forecast(
        self,
        radar: xr.DataArray | xr.Dataset,
        members: int = 20,
        lead: float = 60,
        seed: int = 0,
        **options: Any,
    ) -> xr.Dataset:
        """The ensemble in memory, laid out as the forecast file. See `stream` for arguments."""
        return self.stream(radar, members, lead, seed, **options).to_dataset()

    def stream(
        self,
        radar: xr.DataArray | xr.Dataset,
        members: int = 20,
        lead: float = 60,
        seed: int = 0,
        *,
        thresholds: Sequence[float] = DEFAULT_THRESHOLDS,
        at: Time | None = None,
        units: str | None = None,
    ) -> ImageStream:
        """An ensemble whose members are made one by one, as they are written or collected.

        Args:
            radar: Frames with a time coordinate, as `open_radar` gives them.
            members: How many members; a deterministic forecaster makes one.
            lead: Minutes ahead, rounded up to whole steps of the radar.
            seed: With a member's number, it fixes that member.
            thresholds: The rates in mm/h that get exceedance probabilities.
            at: The time (UTC) of the last frame to use; by default the newest.
            units: The units of `radar`, if it states none.
        """
        inputs, leads = self.prepare(radar, members, lead, seed, at, units)
        members = min(members, self.most_members or members)
        fields = partial(self.sample, inputs, members=members, leads=leads, seed=seed)
        return ensemble_stream(
            inputs,
            fields,
            self.tiles(inputs),
            members,
            leads,
            thresholds,
            self.attributes(inputs, seed),
            variance=self.variance_split(inputs, members, leads, seed),
        )

    def whole_members(
        self, inputs: NowcastInput, members: int, leads: int, seed: int
    ) -> np.ndarray:
        """All members (member, lead, y, x) in mm/h, in the input's orientation and unrounded."""
        grid, members = inputs.grid, min(members, self.most_members or members)
        rain = np.empty((members, leads, *grid.shape), np.float32)
        for box in self.tiles(inputs):
            for member, field in enumerate(self.sample(inputs, box, members, leads, seed)):
                rain[member, :, *box.region] = field
        return rain[(..., *grid.north_up)]

    def attributes(self, inputs: NowcastInput, seed: int) -> dict[str, Any]:
        """The attributes of a forecast file. It warns if the input is novel."""
        novelty = self.novelty(inputs)
        if novelty > 1:
            logger.warning(
                "%s: unlike anything that %s was trained on (novelty %.2f, limit 1); check its "
                "units and look for interference or clutter before you trust this forecast",
                inputs.name,
                self.name,
                novelty,
            )
        known = {} if math.isnan(novelty) else {"novelty": round(novelty, 3)}
        return self.provenance() | {"seed": seed} | known

    def tiles(self, inputs: NowcastInput) -> list[Box]:
        """The boxes in which the grid is forecast."""
        shape = inputs.grid.shape
        if self.tile_pixels is None or math.prod(shape) <= self.tile_pixels**2:
            return [Box.of(shape)]
        return split_evenly(shape, self.tile_pixels)

    def prepare(
        self,
        radar: xr.DataArray | xr.Dataset,
        members: int,
        lead: float,
        seed: int,
        at: Time | None = None,
        units: str | None = None,
    ) -> tuple[NowcastInput, int]:
        """Check a request, and return its inputs and number of leads."""
        for name, value, kind in (
            ("members", members, Integral),
            ("seed", seed, Integral),
            ("lead", lead, Real),
        ):
            if not isinstance(value, kind):
                wanted = "a whole number" if kind is Integral else "a number of minutes"
                raise InputError(f"{name} must be {wanted}, not {value!r}")
        if not 1 <= members <= MAX_MEMBERS:
            raise InputError(f"members must be from 1 to {MAX_MEMBERS}, not {members}")
        if not 0 < lead <= MAX_LEAD_MINUTES:
            raise InputError(
                f"lead must be above 0 and at most {MAX_LEAD_MINUTES} minutes, not {lead:g}"
            )
        if not 0 <= seed < 2**63:
            raise InputError(f"seed must be from 0 to 2**63 - 1, not {seed}")
        inputs = read_input(radar, self.context_frames, at, units)
        return inputs, count_leads(lead, inputs.step_minutes)

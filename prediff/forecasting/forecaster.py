"""The one interface of every forecaster, trained or not."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.forecasting.ensemble import DEFAULT_THRESHOLDS, Ensemble
from prediff.forecasting.situation import Situation, read_situation
from prediff.radar.series import Time

MAX_MEMBERS = 1000
MAX_LEAD_MINUTES = 360


class Forecaster(ABC):
    name: str
    context_frames = 4
    deterministic = False
    trained_on: list[str] | None = None  # the producers of the training data, for a trained model

    @abstractmethod
    def sample(
        self, situation: Situation, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        """Yield each member as (lead, y, x) in mm/h, north up."""

    def provenance(self) -> dict[str, Any]:
        """What identifies this forecaster in the files that it makes."""
        return {"model": self.name}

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
    ) -> Ensemble:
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
        situation, leads = self._prepare(radar, members, lead, seed, at, units)
        members = 1 if self.deterministic else members
        fields, attrs = self.sample(situation, members, leads, seed), self.provenance()
        return Ensemble(situation, fields, members, leads, thresholds, attrs | {"seed": seed})

    def _prepare(
        self,
        radar: xr.DataArray | xr.Dataset,
        members: int,
        lead: float,
        seed: int,
        at: Time | None,
        units: str | None,
    ) -> tuple[Situation, int]:
        """Check a request, and return its situation and number of leads."""
        if not 1 <= members <= MAX_MEMBERS:
            raise InputError(f"members must be from 1 to {MAX_MEMBERS}, not {members}")
        if not 0 < lead <= MAX_LEAD_MINUTES:
            raise InputError(
                f"lead must be above 0 and at most {MAX_LEAD_MINUTES} minutes, not {lead:g}"
            )
        if not 0 <= seed < 2**63:
            raise InputError(f"seed must be from 0 to 2**63 - 1, not {seed}")
        situation = read_situation(radar, self.context_frames, at, units)
        return situation, math.ceil(lead / situation.step_minutes - 1e-9)

"""Scores as one torchmetrics metric, and as a function of xarray objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torchmetrics import Metric

from prediff.errors import InputError
from prediff.verification.comparison import Comparison, Score, Statistics
from prediff.verification.errors import Crps, Errors, GaussianCrps
from prediff.verification.spatial import FractionsSkill, Spectrum, Ssim
from prediff.verification.thresholds import Contingency, Probabilities
from prediff.verification.uncertainty import Ranks, Sharpness

RAIN_THRESHOLDS = (0.1, 1.0, 5.0, 10.0)
RAIN_RANGE = 100.0  # mm/h, for SSIM
POOLS = (4, 16)


def all_scores(
    thresholds: Sequence[float] = RAIN_THRESHOLDS, data_range: float = RAIN_RANGE
) -> list[Score]:
    levels = tuple(float(threshold) for threshold in thresholds)
    return [
        Crps(),
        Errors(),
        Contingency(levels),
        Ranks(),
        GaussianCrps(),
        *(Crps(size, how) for size in POOLS for how in ("avg", "max")),
        *(Contingency(levels, size) for size in POOLS),
        *(FractionsSkill(levels, size) for size in POOLS),
        Probabilities(levels),
        Sharpness(levels),
        Ssim(data_range),
        Spectrum(),
    ]


class EnsembleMetric(Metric):
    """Accumulates `scores` over forecasts and processes, in int64 and float64.

    `compute()` gives each score over all leads, and `by_lead()` with the lead as first axis.
    """

    full_state_update = False

    def __init__(self, scores: Sequence[Score], members: int, leads: int, **options: Any) -> None:
        super().__init__(**options)
        self.scores, self.members, self.leads = list(scores), members, leads
        nothing = np.full((members, 1, 1), np.nan, np.float32)
        for name, value in self._statistics(nothing, nothing[0]).items():
            self.add_state(
                name, torch.from_numpy(np.zeros((leads, *value.shape), value.dtype)), "sum"
            )

    def update(self, forecast: Any, observed: Any, slots: Sequence[int] | None = None) -> None:
        """Add a forecast (..., member, lead, y, x) and what was observed (..., lead, y, x).

        `slots` says under which of the metric's leads each of the forecast's is counted.
        """
        forecast, observed = _floats(forecast), _floats(observed)
        slots = range(self.leads) if slots is None else slots
        *batch, _, rows, columns = observed.shape
        expected = (*batch, self.members, len(slots), rows, columns)
        if forecast.shape != expected or observed.shape[-3] != len(slots):
            raise InputError(f"expected a forecast shaped {expected}, not {forecast.shape}")
        for case in np.ndindex(*batch):
            for lead, slot in enumerate(slots):
                sums = self._statistics(forecast[case][:, lead], observed[case][lead])
                for name, value in sums.items():
                    getattr(self, name)[slot] += torch.as_tensor(value, device=self.device)

    def compute(self) -> Statistics:
        return finish(self.scores, {name: sums.sum(0) for name, sums in self.sums().items()})

    def by_lead(self) -> Statistics:
        with self.sync_context():
            return finish(self.scores, self.sums())

    def sums(self) -> Statistics:
        return {name: getattr(self, name).cpu().numpy().copy() for name in self.metric_state}

    def _statistics(self, members: np.ndarray, truth: np.ndarray) -> Statistics:
        comparison = Comparison(members, truth)
        return {
            f"score{index}_{name}": np.asarray(value)
            for index, score in enumerate(self.scores)
            for name, value in score.statistics(comparison).items()
        }


def sums_of(index: int, sums: Statistics) -> Statistics:
    """The part of a metric's sums that belongs to its score number `index`."""
    prefix = f"score{index}_"
    return {name.removeprefix(prefix): sums[name] for name in sums if name.startswith(prefix)}


def finish(scores: Sequence[Score], sums: Statistics) -> Statistics:
    values: Statistics = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, score in enumerate(scores):
            values |= score.finish(sums_of(index, sums))
    return {
        name: np.asarray(np.where(np.isinf(v), np.nan, v) if v.dtype.kind == "f" else v)
        for name, v in values.items()
    }


def verify(
    forecast: xr.Dataset | xr.DataArray,
    observed: xr.DataArray,
    scores: Sequence[Score] | None = None,
    *,
    by_lead: bool = False,
) -> Statistics:
    """Score a forecast ([realization,] time, y, x) against the observed frames at its times."""
    rates = forecast["precip_intensity"] if isinstance(forecast, xr.Dataset) else forecast
    if "realization" not in rates.dims:
        rates = rates.expand_dims("realization")
    try:
        truth = observed.sel({name: rates[name].values for name in ("time", "y", "x")})
    except KeyError as error:
        raise InputError(
            f"the observations lack times or pixels of the forecast ({error})"
        ) from error
    metric = EnsembleMetric(
        scores or all_scores(),
        rates.sizes["realization"],
        rates.sizes["time"],
        sync_on_compute=False,
    )
    metric.update(
        rates.transpose("realization", "time", "y", "x"), truth.transpose("time", "y", "x")
    )
    return finish(metric.scores, metric.sums()) if by_lead else metric.compute()


def _floats(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32))
    array = np.asarray(values)
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)

"""Scores as one torchmetrics metric."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from prediff.errors import InputError
from prediff.verification.comparison import Comparison, Score, Statistics
from prediff.verification.errors import Crps, Errors, GaussianCrps, MeanOf
from prediff.verification.spatial import FractionsSkill, Spectrum, Ssim
from prediff.verification.thresholds import Contingency, Probabilities
from prediff.verification.uncertainty import Ranks, Sharpness

RAIN_THRESHOLDS = (0.1, 1.0, 5.0, 10.0)
RAIN_RANGE = 100.0  # mm/h, for SSIM
POOLS = (4, 16)
BY_THRESHOLD = (Contingency, Probabilities, FractionsSkill)
Scores = Sequence[Score | Callable[..., Any]] | Mapping[str, Callable[..., Any]]


def all_scores(
    thresholds: Sequence[float] = RAIN_THRESHOLDS, data_range: float = RAIN_RANGE
) -> list[Score]:
    """Every standard score.

    Args:
        thresholds: For the scores of events, in the units of the data.
        data_range: The span of the data, for SSIM.

    Example:
        `verify(forecast, radar, all_scores([0.5, 20]))["csi"]`
    """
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
    """Accumulates scores over forecasts and processes, in int64 and float64.

    Args:
        scores: `Score` objects, or functions as for `MeanOf`, in a list or by name. Scores that
            differ only in their thresholds are joined, with the thresholds in the order given.
        members: The number of members of every forecast.
        leads: The number of leads.
        options: Those of `torchmetrics.Metric`.

    Example:
        metric = EnsembleMetric([Crps(), Contingency((1, 5))], members=20, leads=6)
        metric.update(forecast["precip_intensity"], radar[4:10])
        metric.compute()["csi"], metric.by_lead()["crps"]
    """

    full_state_update = False

    def __init__(self, scores: Scores, members: int, leads: int, **options: Any) -> None:
        super().__init__(**options)
        self.scores, self.members, self.leads = checked_scores(scores), members, leads
        nothing = np.full((members, 1, 1), np.nan, np.float32)
        empty = self._statistics(nothing, nothing[0])
        for name, value in empty.items():
            dtype = torch.float64 if value.dtype.kind == "f" else torch.int64
            self.add_state(name, torch.zeros((leads, *value.shape), dtype=dtype), "sum")
        self._names = list(empty)
        self.score_of: dict[str, Score] = {}
        for score, values in zip(self.scores, self._each(empty), strict=True):
            for key in values:
                if self.score_of.setdefault(key, score) is not score:
                    raise InputError(f"{self.score_of[key]} and {score} both give {key}; drop one")

    def update(self, forecast: Any, observed: Any, slots: Sequence[int] | None = None) -> None:
        """Add a forecast (..., member, lead, y, x) and what was observed (..., lead, y, x).

        Both are arrays or tensors in the same units. `slots` says under which of the metric's
        leads each of the forecast's is counted.
        """
        forecast, observed = _floats(forecast), _floats(observed)
        slots = range(self.leads) if slots is None else slots
        if observed.ndim < 3 or observed.shape[-3] != len(slots):
            raise InputError(f"expected {len(slots)} observed (y, x) frames, not {observed.shape}")
        batch = observed.shape[:-3]
        if forecast.shape != (expected := (*batch, self.members, *observed.shape[-3:])):
            raise InputError(f"expected a forecast shaped {expected}, not {forecast.shape}")
        for case in np.ndindex(*batch):
            for lead, slot in enumerate(slots):
                sums = self._statistics(forecast[case][:, lead], observed[case][lead])
                for name, value in sums.items():
                    getattr(self, name)[slot] += torch.as_tensor(value, device=self.device)

    def compute(self) -> Statistics:
        """Each score over all leads; NaN where it is undefined."""
        return self.finish(self.totals())

    def by_lead(self) -> Statistics:
        """Each score with the lead as its first axis."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return self.finish(self.sums())

    def sums(self) -> Statistics:
        """This process's sums, with the lead as first axis."""
        return {name: getattr(self, name).cpu().numpy().copy() for name in self._names}

    def totals(self) -> Statistics:
        """This process's sums over all leads."""
        return {name: sums.sum(0) for name, sums in self.sums().items()}

    def finish(self, sums: Statistics) -> Statistics:
        """The scores of any sums of this metric. Their leading axes are kept."""
        values = {key: np.asarray(v) for each in self._each(sums) for key, v in each.items()}
        return {
            key: np.where(np.isinf(v), np.nan, v) if v.dtype.kind == "f" else v
            for key, v in values.items()
        }

    def _each(self, sums: Statistics) -> list[Statistics]:
        def own(prefix: str) -> Statistics:
            return {k.removeprefix(prefix): v for k, v in sums.items() if k.startswith(prefix)}

        with np.errstate(divide="ignore", invalid="ignore"):
            return [score.finish(own(f"score{index}_")) for index, score in enumerate(self.scores)]

    def _statistics(self, members: np.ndarray, truth: np.ndarray) -> Statistics:
        comparison = Comparison(members, truth)
        return {
            f"score{index}_{name}": np.asarray(value)
            for index, score in enumerate(self.scores)
            for name, value in score.statistics(comparison).items()
        }


def checked_scores(scores: Scores) -> list[Score]:
    """Wrap functions, drop repeats, and join the scores that differ only in their thresholds."""
    if isinstance(scores, Mapping):
        scores = [MeanOf(name, f) if callable(f) else f for name, f in scores.items()]
    if not isinstance(scores, Sequence) or isinstance(scores, str):
        raise InputError(f"scores must be a list, such as [Crps()], not {scores!r}")
    joined: dict[Hashable, Any] = {}
    for score in map(_as_score, scores):
        earlier = joined.setdefault(family(score), score)
        if isinstance(score, BY_THRESHOLD):
            thresholds = tuple(dict.fromkeys((*earlier.thresholds, *score.thresholds)))
            joined[family(score)] = replace(score, thresholds=thresholds)
    return list(joined.values())


def family(score: Score) -> Hashable:
    """The same for scores that are equal but for their thresholds."""
    if isinstance(score, BY_THRESHOLD):
        return replace(score, thresholds=())
    return score if isinstance(score, Hashable) else id(score)


def _as_score(score: Any) -> Score:
    if isinstance(score, Score) and not isinstance(score, type):
        return score
    if hasattr(score, "__name__") and callable(score) and not isinstance(score, type):
        return MeanOf(score.__name__, score)
    raise InputError(
        f"{score!r} is no score; give one such as Crps(), or a function of members and truth"
    )


def _floats(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32))
    array = np.asarray(values)
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)

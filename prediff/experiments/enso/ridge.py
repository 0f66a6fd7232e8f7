"""The linear baseline: ridge regression on principal components of the past year."""

from collections.abc import Callable
from functools import partial

import numpy as np

from prediff.experiments.enso import index
from prediff.experiments.enso.index import CONTEXT_MONTHS, FUTURE_MONTHS, LEADS
from prediff.experiments.enso.series import Series

COMPONENTS = 10
LAGS = np.array([0, 1, 2, 3, 6, 11])  # months before the newest
PENALTIES = np.logspace(-3, 1, 9)  # for each window, with components of unit variance


def fit_ridge(
    training: list[Series], validation: list[Series]
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """The forecast from (12, lat, lon) to (14, lat, lon), and its penalty.

    The penalty is the one with the best C-Nino3.4-M in `validation`.
    """
    fields = [_flat(each.sst) for each in training]
    months = sum(len(each) for each in fields)
    variances, axes = np.linalg.eigh(sum(each.T @ each for each in fields) / months)
    leading = np.flatnonzero(variances > 1e-9 * variances[-1])[-COMPONENTS:]
    basis = axes[:, leading] / np.sqrt(variances[leading])

    def predictors(sst: np.ndarray, starts: np.ndarray) -> np.ndarray:
        lagged = (_flat(sst) @ basis)[starts[:, None] + CONTEXT_MONTHS - 1 - LAGS]
        return np.column_stack([lagged.reshape(len(starts), -1), np.ones(len(starts))])

    gram, cross, count = np.zeros(()), np.zeros(()), 0
    for series, field in zip(training, fields, strict=True):
        x, first = predictors(series.sst, series.starts), series.starts + CONTEXT_MONTHS
        gram, count = gram + x.T @ x, count + len(x)
        cross = cross + np.hstack([x.T @ field[first + lead] for lead in range(FUTURE_MONTHS)])
    penalised = count * np.diag([1.0] * (len(leading) * len(LAGS)) + [0.0])

    def solve(penalty: float) -> np.ndarray:
        weights = np.linalg.solve(gram + penalty * penalised, cross)
        return weights.reshape(len(weights), FUTURE_MONTHS, *training[0].sst.shape[1:])

    def skill(penalty: float) -> float:
        weights = index.seasons(index.box_mean(solve(penalty), training[0].lat, training[0].lon))
        sums = sum(
            index.moments(x @ weights, each.nino[start + CONTEXT_MONTHS :][:LEADS])
            for each in validation
            for x, start in zip(predictors(each.sst, each.starts), each.starts, strict=True)
        )
        return float(index.skill(np.asarray(sums))["nino34_m"])

    def forecast(weights: np.ndarray, past: np.ndarray) -> np.ndarray:
        return np.tensordot(predictors(past, np.zeros(1, int))[0], weights, 1)

    best = float(max(PENALTIES, key=skill))
    return partial(forecast, solve(best)), best


def _flat(sst: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sst).reshape(len(sst), -1).astype(float)

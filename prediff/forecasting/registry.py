"""Forecasters by name."""

from typing import Any

from prediff.forecasting.baselines import Extrapolation, Persistence
from prediff.forecasting.forecaster import Forecaster
from prediff.forecasting.steps import Steps

BASELINES = {baseline.name: baseline for baseline in (Persistence, Extrapolation, Steps)}


def load_forecaster(name: str, **options: Any) -> Forecaster:
    """A baseline, or else a trained model with the options of `Nowcaster.from_pretrained`."""
    if name in BASELINES:
        return BASELINES[name]()
    from prediff.forecasting.nowcaster import Nowcaster  # The baselines do without torch.

    return Nowcaster.from_pretrained(name, **options)

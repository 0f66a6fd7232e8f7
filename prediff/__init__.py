"""Probabilistic precipitation nowcasting with latent diffusion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prediff.errors import InputError
    from prediff.forecasting.nowcaster import Nowcaster
    from prediff.forecasting.registry import load_forecaster
    from prediff.plots.overview import plot_overview
    from prediff.radar.series import open_radar
    from prediff.radar.simulator import simulate_storm
    from prediff.training.config import load_config
    from prediff.training.recipe import train
    from prediff.verification import verify

__all__ = [
    "InputError",
    "Nowcaster",
    "load_config",
    "load_forecaster",
    "open_radar",
    "plot_overview",
    "simulate_storm",
    "train",
    "verify",
]

# Imported on first use, so that `prediff --help` need not load torch.
_HOMES = {
    "InputError": "prediff.errors",
    "Nowcaster": "prediff.forecasting.nowcaster",
    "load_config": "prediff.training.config",
    "load_forecaster": "prediff.forecasting.registry",
    "open_radar": "prediff.radar.series",
    "plot_overview": "prediff.plots.overview",
    "simulate_storm": "prediff.radar.simulator",
    "train": "prediff.training.recipe",
    "verify": "prediff.verification",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("prediff")
    if name not in _HOMES:
        raise AttributeError(f"module 'prediff' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

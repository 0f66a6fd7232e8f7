"""Probabilistic precipitation nowcasting with latent diffusion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prediff.data.simulator import simulate_storm as simulate_storm
    from prediff.errors import InputError as InputError
    from prediff.evaluation.recalibration import recalibrate as recalibrate
    from prediff.io.forecast_file import open_forecast as open_forecast
    from prediff.io.series import open_radar as open_radar
    from prediff.nowcast.committee import Committee as Committee
    from prediff.nowcast.nowcaster import Nowcaster as Nowcaster
    from prediff.nowcast.registry import load_forecaster as load_forecaster
    from prediff.plots.ladder import plot_ladder as plot_ladder
    from prediff.plots.panels import plot_overview as plot_overview
    from prediff.products.maps import product_maps as product_maps
    from prediff.products.series import place_series as place_series
    from prediff.scenarios.constraint_file import load_constraints as load_constraints
    from prediff.training.api import train as train
    from prediff.training.config import load_config as load_config
    from prediff.verification import verify as verify
    from prediff_guidance import *  # noqa: F403

# Imported on first use, so that `prediff --help` need not load torch.
_EXPORTS = {
    "prediff.errors": ["InputError"],
    "prediff.evaluation.recalibration": ["recalibrate"],
    "prediff.nowcast.committee": ["Committee"],
    "prediff.scenarios.constraint_file": ["load_constraints"],
    "prediff.io.forecast_file": ["open_forecast"],
    "prediff.products.maps": ["product_maps"],
    "prediff.products.series": ["place_series"],
    "prediff.nowcast.nowcaster": ["Nowcaster"],
    "prediff.nowcast.registry": ["load_forecaster"],
    "prediff.plots.ladder": ["plot_ladder"],
    "prediff.plots.panels": ["plot_overview"],
    "prediff.io.series": ["open_radar"],
    "prediff.data.simulator": ["simulate_storm"],
    "prediff.training.config": ["load_config"],
    "prediff.training.api": ["train"],
    "prediff.verification": ["verify"],
    "prediff_guidance": [
        "AreaAbove",
        "Constraint",
        "Continuity",
        "MeanIntensity",
        "Peak",
        "Total",
        "WaterBudget",
    ],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("prediff")
    if name not in _HOMES:
        raise AttributeError(f"module 'prediff' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

"""Probabilistic precipitation nowcasting with latent diffusion.

Start with `open_radar` and `Nowcaster`.
"""

from importlib import import_module
from typing import Any

# Imported on first use, so that `prediff --help` need not load torch. __init__.pyi repeats them
# for type checkers.
_EXPORTS = {
    "prediff.data.datasets": ["RadarWindows", "SevirWindows"],
    "prediff.data.simulator": ["simulate_storm"],
    "prediff.errors": ["InputError", "UnmetRequest"],
    "prediff.evaluation.api": ["evaluate"],
    "prediff.evaluation.recalibration": ["recalibrate"],
    "prediff.geometry.places": ["read_places"],
    "prediff.io.forecast_file": ["open_forecast"],
    "prediff.io.series": ["open_radar"],
    "prediff.nowcast.committee": ["Committee"],
    "prediff.nowcast.forecaster": ["Forecaster"],
    "prediff.nowcast.nowcaster": ["Nowcaster"],
    "prediff.nowcast.registry": ["load_forecaster"],
    "prediff.plots.animation": ["plot_animation"],
    "prediff.plots.ladder": ["plot_ladder"],
    "prediff.plots.panels": [
        "plot_members",
        "plot_overview",
        "plot_probabilities",
        "plot_uncertainty",
    ],
    "prediff.plots.plume": ["plot_plume"],
    "prediff.plots.scenario": ["plot_scenario"],
    "prediff.plots.sheet": ["PictureOptions"],
    "prediff.plots.single": ["plot_map"],
    "prediff.plots.viewer": ["plot_viewer"],
    "prediff.products.maps": ["product_maps"],
    "prediff.products.outlook": ["place_outlook"],
    "prediff.products.series": ["place_series"],
    "prediff.scenarios.constraint_file": ["load_constraints"],
    "prediff.training.api": ["train"],
    "prediff.training.config": ["load_config"],
    "prediff.verification": ["verify", "verify_forecasts"],
    "prediff_guidance": [
        "AreaAbove",
        "Constraint",
        "Continuity",
        "Goal",
        "MeanIntensity",
        "Peak",
        "Scene",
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

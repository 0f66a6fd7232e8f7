"""Scores of forecasts against observations."""

from prediff.verification.errors import Crps, Errors, GaussianCrps
from prediff.verification.metric import EnsembleMetric, all_scores, verify
from prediff.verification.spatial import WAVELENGTHS, FractionsSkill, Spectrum, Ssim
from prediff.verification.thresholds import Contingency, Probabilities
from prediff.verification.uncertainty import INTERVALS, Ranks, Sharpness

__all__ = [
    "INTERVALS",
    "WAVELENGTHS",
    "Contingency",
    "Crps",
    "EnsembleMetric",
    "Errors",
    "FractionsSkill",
    "GaussianCrps",
    "Probabilities",
    "Ranks",
    "Sharpness",
    "Spectrum",
    "Ssim",
    "all_scores",
    "verify",
]

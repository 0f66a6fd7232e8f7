"""Scores of forecasts against observations."""

from prediff.verification.comparison import Comparison, Score
from prediff.verification.errors import Crps, Errors, GaussianCrps, MeanOf
from prediff.verification.frechet import FrechetVideoDistance, frechet_distance
from prediff.verification.labelled import verify
from prediff.verification.metric import EnsembleMetric, all_scores
from prediff.verification.saved import NotObservedYet, rows_by_lead, verify_forecasts
from prediff.verification.spatial import WAVELENGTHS, FractionsSkill, Spectrum, Ssim
from prediff.verification.thresholds import Contingency, Probabilities
from prediff.verification.uncertainty import INTERVALS, Ranks, Sharpness

__all__ = [
    "INTERVALS",
    "WAVELENGTHS",
    "Comparison",
    "Contingency",
    "Crps",
    "EnsembleMetric",
    "Errors",
    "FractionsSkill",
    "FrechetVideoDistance",
    "GaussianCrps",
    "MeanOf",
    "NotObservedYet",
    "Probabilities",
    "Ranks",
    "Score",
    "Sharpness",
    "Spectrum",
    "Ssim",
    "all_scores",
    "frechet_distance",
    "rows_by_lead",
    "verify",
    "verify_forecasts",
]

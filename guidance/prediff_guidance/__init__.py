"""Guidance: steers a diffusion sampler so that each member meets constraints on its rain."""

from prediff_guidance.constraint import Constraint, ConstraintError
from prediff_guidance.goal import Goal
from prediff_guidance.intensity import AreaAbove, MeanIntensity, Peak, Total
from prediff_guidance.mean_shift import MeanShift
from prediff_guidance.noise import NoiseGuide, OneStep
from prediff_guidance.physics import Continuity, WaterBudget
from prediff_guidance.rare import RareEvents
from prediff_guidance.scene import Scene
from prediff_guidance.tail import Probability, Tail
from prediff_guidance.transition import TransitionGuide

__all__ = [
    "AreaAbove",
    "Constraint",
    "ConstraintError",
    "Continuity",
    "Goal",
    "MeanIntensity",
    "MeanShift",
    "NoiseGuide",
    "OneStep",
    "Peak",
    "Probability",
    "RareEvents",
    "Scene",
    "Tail",
    "Total",
    "TransitionGuide",
    "WaterBudget",
]

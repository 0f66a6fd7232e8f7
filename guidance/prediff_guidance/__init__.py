"""Guidance: steers a diffusion sampler so that each member meets constraints on its rain."""

from prediff_guidance.constraint import Constraint, ConstraintError
from prediff_guidance.goal import Goal
from prediff_guidance.guide import Guide
from prediff_guidance.intensity import AreaAbove, MeanIntensity, Peak, Total
from prediff_guidance.physics import Continuity, WaterBudget
from prediff_guidance.scene import Scene

__all__ = [
    "AreaAbove",
    "Constraint",
    "ConstraintError",
    "Continuity",
    "Goal",
    "Guide",
    "MeanIntensity",
    "Peak",
    "Scene",
    "Total",
    "WaterBudget",
]

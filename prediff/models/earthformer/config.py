"""Earthformer's config and recipe."""

from dataclasses import dataclass
from typing import Literal

from prediff.models.base import ModelConfig
from prediff.models.earthformer.network import NetworkConfig
from prediff.models.stages import Recipe, Schedule


@dataclass(frozen=True)
class EarthformerConfig(ModelConfig):
    """The `head` gives the mean rate, the mean of log rain (which is linear in SEVIR's codes),
    or a normal distribution of log rain whose negative part is dry.
    """

    network: NetworkConfig = NetworkConfig()
    head: Literal["mean", "log_mean", "heteroscedastic"] = "mean"
    follows_motion: bool = True


@dataclass(frozen=True)
class EarthformerRecipe(Recipe):
    kind: str = "earthformer"
    model: EarthformerConfig = EarthformerConfig()
    earthformer: Schedule = Schedule(1, 2e-3, 64, 96)

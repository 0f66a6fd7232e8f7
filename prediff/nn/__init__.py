"""Cuboid attention and the networks that are built from it."""

from prediff.nn.attention import CuboidAttention, CuboidCrossAttention
from prediff.nn.cuboids import Cuboid, pattern_cuboids
from prediff.nn.unet import CuboidUNet, Level

__all__ = [
    "Cuboid",
    "CuboidAttention",
    "CuboidCrossAttention",
    "CuboidUNet",
    "Level",
    "pattern_cuboids",
]

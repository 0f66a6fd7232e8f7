"""Cuboid attention and the networks built from it."""

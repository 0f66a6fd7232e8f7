"""Radar files in, forecast files out."""

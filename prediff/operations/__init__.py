"""Forecasting from a live feed of radar files."""

"""Guidance applied to a nowcast."""

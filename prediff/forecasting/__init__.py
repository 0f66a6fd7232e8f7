"""Forecasters and the ensembles that they make."""

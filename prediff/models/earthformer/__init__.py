"""Earthformer (Gao et al. 2022)."""

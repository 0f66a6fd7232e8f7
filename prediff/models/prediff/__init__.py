"""PreDiff as published (Gao et al. 2023)."""

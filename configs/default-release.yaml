# The run that made the shipped weights. Its dates belong to the data in docs/model-card.md.
extends: default
minutes: 86
data:
  pool_windows: 1536
  validation_dates: [2025-03-15, 2026-07-26]

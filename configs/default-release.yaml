# The run that made the shipped weights. Its dates belong to the data in docs/model-card.md.
extends: default
minutes: 106
data:
  pool_windows: 1536
  validation_dates: [2025-03-15, 2026-07-26]
autoencoder: {share: 0.03}
denoiser: {share: 0.1}
distillation: {share: 0.855, patience: null}

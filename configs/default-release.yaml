# The run that made the shipped weights. Its dates belong to the data in docs/model-card.md.
extends: default
minutes: 200  # only a limit, since the steps end each stage
data:
  validation_dates: [2000-01-06, 2010-08-26, 2025-03-15, 2025-03-28, 2026-07-18, 2026-07-26]
  validation_batches: 48
autoencoder: {steps: 500}
denoiser: {steps: 1800}
distillation: {steps: 10000}
alignment: {steps: 250}

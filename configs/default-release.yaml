# The run that made the shipped weights. Its dates belong to the data in docs/model-card.md.
extends: default
minutes: 105
data: {validation_dates: [2025-03-15, 2026-07-26], validation_batches: 24}
autoencoder: {steps: 500}
denoiser: {steps: 1800}
distillation: {steps: 10000, patience: 30}
alignment: {steps: 250}

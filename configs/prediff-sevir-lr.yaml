# PreDiff as published (Gao et al. 2023). The kind's defaults are the published sizes and weights.
kind: prediff
minutes: 5760
checkpoint_minutes: 30
data: {protocol: sevir-lr, workers: 8, augmentation: turns, window_pixels: 128, pool_windows: 1024, steps_per_window: 0.125}
model: {dropout: 0.1}

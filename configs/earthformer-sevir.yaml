# Earthformer at its published size, on the fixed grid and with the squared error of VIL.
kind: earthformer
minutes: 1440
checkpoint_minutes: 20
data: {protocol: sevir, workers: 8, augmentation: turns, pool_windows: 256, steps_per_window: 0.25}
model:
  head: log_mean
  follows_motion: false
  dropout: 0.1
  network:
    context_frames: 13
    stem: [[3, 16], [2, 64], [2, 192]]
    global_vectors: 8
    levels:
      - {width: 192, down: 3, up: 3, pattern: axial, heads: 4, expansion: 4, convolution: false}
      - {width: 352, down: 3, up: 3, pattern: axial, heads: 4, expansion: 4, convolution: false}
earthformer: {learning_rate: 1.0e-3, batch_frames: 48, crop_pixels: 384}

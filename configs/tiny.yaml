# A very small model in under a minute: for checking that your data can be trained on.
minutes: 1
data: {window_pixels: 96, pool_windows: 8, validation_batches: 2}
model:
  autoencoder: {latent_channels: 4, width: 8}
  denoiser:
    context_levels:
      - {width: 16, up: 1}
      - {width: 32, up: 1, pattern: shifted_windows}
    levels:
      - {width: 16, up: 1}
      - {width: 32, up: 2, pattern: time_window}
  multistep: {noise_levels: [1, 0.7, 0.3], order: 2}
autoencoder: {steps: 100, batch_frames: 8, crop_pixels: 32}
denoiser: {steps: 100, batch_frames: 24, crop_pixels: 32}
distillation: {steps: 50, batch_frames: 24, crop_pixels: 32}
alignment: {steps: 50, batch_frames: 24, crop_pixels: 32}

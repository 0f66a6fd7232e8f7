# The default model: a flow model whose latents displace and grow the newest frame.
minutes: 60
data: {window_pixels: 288, pool_windows: 1024, steps_per_window: 1.2}
model:
  dropout: 0.02
  autoencoder: {kind: deformation, latent_channels: 5, width: 32, mottle: 1.5, trends: true}
  denoiser:
    context_levels:
      - {width: 96, down: 1, up: 2}
      - {width: 128, down: 2, up: 1, pattern: frame_windows}
    levels:
      - {width: 64, down: 1, up: 1}
      - {width: 96, down: 1, up: 1, pattern: frame_windows}
autoencoder: {share: 0.02, learning_rate: 8.0e-3, batch_frames: 36, crop_pixels: 96, kl_weight: 0.003}
denoiser: {share: 0.085, learning_rate: 3.0e-3, batch_frames: 72, crop_pixels: 128}
distillation:
  share: 0.88
  learning_rate: 1.5e-3
  batch_frames: 72
  crop_pixels: 128
  teacher_weight: 0
  weight_decay: 0.1
  patience: 7  # On two months of radar, this stage starts to overfit after about 7,000 steps.
alignment: {share: 0.015, learning_rate: 3.0e-3, batch_frames: 72, crop_pixels: 128}

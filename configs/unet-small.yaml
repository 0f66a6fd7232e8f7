# The UNet baseline for any radar folder, in a quarter of an hour on two cores.
kind: baseline
minutes: 15
data: {window_pixels: 256, pool_windows: 256, steps_per_window: 1}
model: {network: unet, widths: [16, 32, 64, 96]}

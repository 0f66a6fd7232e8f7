"""The default family: flow matching on the latents of a light autoencoder."""

"""Latent diffusion: noise, samplers and conditioning."""

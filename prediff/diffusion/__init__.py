"""The latent diffusion model: noise, samplers, conditioning and model folders."""

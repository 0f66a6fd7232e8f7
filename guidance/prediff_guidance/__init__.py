"""Guidance: steers a diffusion sampler by shifting the mean of each transition."""

from prediff_guidance.shift import Denoiser, Shift, guided

__all__ = ["Denoiser", "Shift", "guided"]

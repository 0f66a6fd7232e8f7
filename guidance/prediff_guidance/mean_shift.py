"""PreDiff's own guidance (Gao et al. 2023): a shift of each transition's mean, at a fixed scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from prediff_guidance.goal import Goal, gradient
from prediff_guidance.transition import Denoiser


@dataclass(frozen=True)
class MeanShift:
    """Wraps a denoiser so that DDPM's mean becomes mean - scale sigma grad |estimate - target|.

    sigma is the transition's standard deviation, and the gradient is by DDPM's noisy latents.
    Nothing is solved for, so members come nearer to a target and need not meet it.

    Attributes:
        denoiser: From noisy latents, (1 - level) clean + level noise, and the level to clean ones.
        goals: The goals of each member. Their distances count in units of their `full_scale`.
        estimator: A differentiable guess of the rain from (noisy, noise_level).
        noise_levels: All levels at which the sampler calls the denoiser.
        scale: The strength of the guidance; the authors' code has 50.

    Example:
        guide = MeanShift(denoiser, goals, alignment_network, sampler.noise_levels)
        latents = sampler(guide, noise)
    """

    denoiser: Denoiser
    goals: Sequence[Sequence[Goal]]
    estimator: Denoiser
    noise_levels: Sequence[float]
    scale: float = 50.0

    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        clean = self.denoiser(noisy, noise_level)
        following = max((x for x in self.noise_levels if x < noise_level - 1e-6), default=0)
        if not following:  # The last transition has no variance.
            return clean
        with torch.enable_grad():
            noisy = noisy.detach().requires_grad_()
            distances = [
                (value - value.detach().clamp(goal.low, goal.high)).abs() / goal.full_scale
                for goals, rain in zip(self.goals, self.estimator(noisy, noise_level), strict=True)
                for goal in goals
                for value in [goal.measure(rain)]
            ]
            slope = gradient(torch.stack(distances), noisy)
        (signal, noise), (next_signal, next_noise) = map(_ddpm_scales, (noise_level, following))
        beta = 1 - (signal / next_signal) ** 2
        sigma, share_of_clean = beta**0.5 * next_noise / noise, next_signal * beta / noise**2
        return clean - slope * (self.scale * sigma / (signal + noise) / share_of_clean)


def _ddpm_scales(noise_level: float) -> tuple[float, float]:
    """a and s in DDPM's noisy = a clean + s noise."""
    length = math.hypot(1 - noise_level, noise_level)
    return (1 - noise_level) / length, noise_level / length

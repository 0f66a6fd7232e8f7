"""PreDiff's 1,000-step noise schedule, and diffusers' samplers for it.

There, noisy = a clean + s noise. Divided by a + s, that is the flow's (1 - t) clean + t noise with
t = s / (a + s), so these samplers take the same denoisers and guidance as the flow's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from prediff.diffusion.sampler import Denoiser

TIMESTEPS = 1000
SCHEDULE: dict[str, Any] = {
    "num_train_timesteps": TIMESTEPS,
    "beta_start": 1e-4,
    "beta_end": 2e-2,
    "beta_schedule": "scaled_linear",
    "prediction_type": "sample",
    "timestep_spacing": "trailing",
}
_BETAS = torch.linspace(SCHEDULE["beta_start"] ** 0.5, SCHEDULE["beta_end"] ** 0.5, TIMESTEPS) ** 2
_KEPT = (1 - _BETAS).cumprod(0)
SCALES = _KEPT.sqrt() + (1 - _KEPT).sqrt()  # a + s
NOISE_LEVELS = (1 - _KEPT).sqrt() / SCALES  # t


@dataclass(frozen=True)
class DiscreteSampler:
    """`generators`, one a member, give the noise that DDPM adds at each step."""

    solver: str
    steps: int
    generators: Sequence[torch.Generator] = ()

    def __call__(self, denoiser: Denoiser, noise: Tensor) -> Tensor:
        from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

        if self.solver == "dpm-solver":
            scheduler = DPMSolverMultistepScheduler(**SCHEDULE)
        else:
            kind = DDPMScheduler if self.solver == "ddpm" else DDIMScheduler
            scheduler = kind(**SCHEDULE, clip_sample=False)
        scheduler.set_timesteps(self.steps)
        noisy, generators = noise, list(self.generators) or None
        for timestep in scheduler.timesteps:
            clean = denoiser(noisy / float(SCALES[timestep]), float(NOISE_LEVELS[timestep]))
            noisy = scheduler.step(clean, timestep, noisy, generator=generators).prev_sample
        return noisy

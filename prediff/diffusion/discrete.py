"""PreDiff's 1,000-step noise schedule, and its samplers.

There, noisy = a clean + s noise, which is the flow's noise level t = s / (a + s) scaled by a + s.
"""

from typing import Any

import torch

from prediff.diffusion.schedulers import SchedulerSampler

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


def discrete_sampler(solver: str, steps: int) -> SchedulerSampler:
    """The sampler "ddpm", "ddim" or "dpm-solver" on this schedule."""
    from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

    kinds = {
        "ddpm": DDPMScheduler,
        "ddim": DDIMScheduler,
        "dpm-solver": DPMSolverMultistepScheduler,
    }
    return SchedulerSampler(kinds[solver](**SCHEDULE), steps)

"""Runs a diffusers scheduler as a sampler.

A scheduler's sample is x = a clean + s noise, with weights a and s that depend on its schedule.
Divided by a + s, that is (1 - t) clean + t noise with t = s / (a + s). So flow-matching and
discrete schedulers take the same denoisers, and the same guidance, as prediff's own samplers.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from prediff.errors import InputError

if TYPE_CHECKING:
    from prediff.diffusion.sampler import Denoiser

# What a scheduler takes as the network's output, by its `prediction_type`.
OUTPUTS: dict[str, Callable[[Tensor, Tensor, float, float], Tensor]] = {
    "sample": lambda clean, noise, a, s: clean,
    "epsilon": lambda clean, noise, a, s: noise,
    "v_prediction": lambda clean, noise, a, s: a * noise - s * clean,
    "flow_prediction": lambda clean, noise, a, s: noise - clean,
}
LOWEST_FIRST_LEVEL = 0.8


@dataclass(frozen=True)
class SchedulerSampler:
    """A diffusers scheduler with a number of steps. The scheduler itself is never changed.

    Attributes:
        scheduler: A flow-matching or discrete-time scheduler, with any `prediction_type`. Its
            clipping and thresholding are meant for images, and are turned off.
        steps: The `num_inference_steps`.
        fresh_noise: Gives the noise of a stochastic scheduler's draws, by their number from 0.
            By default it is white, from torch's global stream.

    Example:
        `SchedulerSampler(diffusers.FlowMatchEulerDiscreteScheduler(), 12)(denoiser, noise)`
    """

    scheduler: Any
    steps: int
    fresh_noise: Callable[[int], Tensor] | None = None

    def __call__(self, denoiser: Denoiser, noise: Tensor) -> Tensor:
        scheduler, draws = self._fresh_scheduler(), count()
        output = OUTPUTS[scheduler.config.get("prediction_type", "flow_prediction")]
        sample = noise * float(getattr(scheduler, "init_noise_sigma", 1))

        def draw() -> Tensor:
            return self.fresh_noise(next(draws)) if self.fresh_noise else torch.randn_like(noise)

        for number, timestep in enumerate(scheduler.timesteps):
            scale, a, s = _weights(scheduler, number, timestep)
            clean = denoiser(sample * (scale / (a + s)), s / (a + s))
            prediction = output(clean, (scale * sample - a * clean) / s, a, s)
            with _SuppliedNoise(draw):
                sample = scheduler.step(prediction, timestep, sample).prev_sample
        return sample

    def with_steps(self, steps: int) -> SchedulerSampler:
        return SchedulerSampler(self.scheduler, steps).checked()

    def checked(self) -> SchedulerSampler:
        """Raise an `InputError` unless the scheduler can run with these steps."""
        name = f"{type(self.scheduler).__name__} with {self.steps} steps"
        try:
            levels, result = self._trial
        except Exception as error:  # Schedulers of other kinds fail in any way.
            raise InputError(f"{name} does not fit as a sampler ({error})") from error
        if levels[0] < LOWEST_FIRST_LEVEL:
            raise InputError(f"{name} starts far from pure noise; use timestep_spacing='trailing'")
        if not abs(result - 1) < 0.05:
            raise InputError(f"{name} does not fit as a sampler (it misses a known answer)")
        return self

    @property
    def noise_levels(self) -> tuple[float, ...]:
        """The levels at which the denoiser is called, in order."""
        return self._trial[0]

    @cached_property
    def _trial(self) -> tuple[tuple[float, ...], float]:
        """A run without noise on data that is always 1: its levels, and its result."""
        levels, zero = [], torch.zeros(1, 1, 1, 1)

        def denoiser(noisy: Tensor, noise_level: float) -> Tensor:
            levels.append(noise_level)
            return zero + 1

        result = SchedulerSampler(self.scheduler, self.steps, lambda _: zero)(denoiser, zero)
        return tuple(levels), float(result)

    def _fresh_scheduler(self) -> Any:
        from diffusers import DDIMScheduler, DDPMScheduler

        kind, config = type(self.scheduler), self.scheduler.config
        unclipped = {key: False for key in ("clip_sample", "thresholding") if key in config}
        scheduler = kind.from_config(config, **unclipped)
        scheduler.set_timesteps(self.steps)
        # With some counts, such as 61, rounding adds a timestep of -1 to trailing ones.
        timesteps = scheduler.timesteps[scheduler.timesteps >= 0]
        if kind in (DDIMScheduler, DDPMScheduler):
            # DDIM takes all steps to be equally long. In a schedule of just these steps, they are.
            kept = scheduler.alphas_cumprod[timesteps.flip(0)].double()
            betas = 1 - kept / torch.cat([kept.new_ones(1), kept[:-1]])
            scheduler = kind(
                len(betas),
                trained_betas=betas.tolist(),
                clip_sample=False,
                prediction_type=config.prediction_type,
                **{key: config[key] for key in ("variance_type",) if key in config},
            )
            scheduler.set_timesteps(len(betas))
        elif len(timesteps) < len(scheduler.timesteps):
            if "timesteps" not in inspect.signature(scheduler.set_timesteps).parameters:
                raise ValueError("it has a negative timestep; take one step more or fewer")
            scheduler.set_timesteps(timesteps=timesteps.long().tolist())
        return scheduler


def _weights(scheduler: Any, number: int, timestep: Tensor) -> tuple[float, float, float]:
    """At a step: the factor from the sample to the network's input, and that input's a and s."""
    if "prediction_type" not in scheduler.config:  # flow matching
        level = float(timestep) / scheduler.config.num_train_timesteps
        return 1, 1 - level, level
    scale = float(scheduler.scale_model_input(torch.ones((), dtype=torch.float64), timestep))
    if scheduler.init_noise_sigma > 1:  # The sample is clean + sigma noise.
        return scale, scale, math.sqrt(1 - scale**2)
    if not hasattr(scheduler, "sigmas"):
        kept = float(scheduler.alphas_cumprod[timestep])
        return scale, math.sqrt(kept), math.sqrt(1 - kept)
    sigma = float(scheduler.sigmas[number])
    if scheduler.config.get("use_flow_sigmas"):
        return scale, 1 - sigma, sigma
    return scale, 1 / math.hypot(1, sigma), sigma / math.hypot(1, sigma)


class _SuppliedNoise(TorchFunctionMode):
    """Answers a scheduler's `randn`. Most take only a generator, and so only white noise, but a
    denoiser needs the correlated noise that it was trained with.
    """

    def __init__(self, draw: Callable[[], Tensor]) -> None:
        super().__init__()
        self.draw = draw

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.randn, torch.randn_like):
            return self.draw()
        return func(*args, **(kwargs or {}))

"""The wrapper through which guidance reaches any sampler."""

from collections.abc import Callable

from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]
Shift = Callable[[Tensor, float, Tensor], Tensor]


def guided(denoiser: Denoiser, shift: Shift) -> Denoiser:
    """Add `shift(noisy, noise_level, clean)` to each clean estimate.

    A transition's mean is linear in that estimate, so this shifts the mean of every transition,
    in deterministic and one-step samplers too.
    """

    def denoise(noisy: Tensor, noise_level: float) -> Tensor:
        clean = denoiser(noisy, noise_level)
        return clean + shift(noisy, noise_level, clean)

    return denoise

"""PreDiff as published (Gao et al. 2023): AutoencoderKL, a noise predictor, and alignment."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from prediff.diffusion.discrete import NOISE_LEVELS, SCALES, TIMESTEPS
from prediff.diffusion.sampler import Denoiser
from prediff.models.base import Geometry, Model, ModelConfig
from prediff.models.prediff.network import DenoiserConfig, JoinedUNet
from prediff.nn.alignment import AlignmentConfig, AlignmentNetwork
from prediff.nn.unet import Level
from prediff_autoencoder import to_log_rain
from prediff_autoencoder.scale import MAX_LOG_RAIN

Steps = Annotated[int, Field(ge=1, le=TIMESTEPS)]
PUBLISHED_ALIGNMENT = AlignmentConfig(
    tuple(
        Level(width, down=3, up=0, pattern="axial", heads=4, expansion=4, convolution=False)
        for width in (128, 256)
    )
)


@dataclass(frozen=True)
class KLConfig:
    """Each width after the first halves the rows and columns."""

    widths: tuple[int, ...] = (128, 256, 512, 512)
    layers: int = 2
    latent_channels: int = 64
    norm_groups: int = 32

    def __post_init__(self) -> None:
        if not 3 <= len(self.widths) <= 5 or any(w % self.norm_groups for w in self.widths):
            raise ValueError("there must be 3 to 5 widths, each a multiple of norm_groups")

    @property
    def factor(self) -> int:
        return 2 ** (len(self.widths) - 1)


@dataclass(frozen=True)
class PreDiffConfig(ModelConfig):
    autoencoder: KLConfig = KLConfig()
    denoiser: DenoiserConfig = DenoiserConfig()
    alignment: AlignmentConfig = PUBLISHED_ALIGNMENT
    ddpm_steps: Steps = TIMESTEPS
    ddim_steps: Steps = 50
    dpm_solver_steps: Steps = 20

    def __post_init__(self) -> None:
        if not 2 <= len(self.alignment.levels) <= len(self.denoiser.levels):
            raise ValueError("alignment needs at least two levels, and no more than the denoiser")


class KLAutoencoder(nn.Module):
    """diffusers' AutoencoderKL on log rain scaled to [0, 1], which for SEVIR is VIL / 255."""

    latent_scale: Tensor

    def __init__(self, shape: KLConfig) -> None:
        super().__init__()
        from diffusers import AutoencoderKL  # It takes seconds, which no other model should pay.

        self.network = AutoencoderKL(
            in_channels=1,
            out_channels=1,
            down_block_types=("DownEncoderBlock2D",) * len(shape.widths),
            up_block_types=("UpDecoderBlock2D",) * len(shape.widths),
            block_out_channels=shape.widths,
            layers_per_block=shape.layers,
            latent_channels=shape.latent_channels,
            norm_num_groups=shape.norm_groups,
        )
        self.register_buffer("latent_scale", torch.ones(()))

    def encode(self, rate: Tensor) -> Tensor:
        """Latents (..., row, column, channel) of about unit size from rain (..., y, x)."""
        mean = self.network.encode(to_images(rate)).latent_dist.mode().float()
        return mean.movedim(1, -1).unflatten(0, rate.shape[:-2]) / self.latent_scale

    def log_rain(self, latents: Tensor) -> Tensor:
        planes = (latents * self.latent_scale).flatten(0, -4).movedim(-1, 1)
        images = self.network.decode(planes).sample.float()
        return images[:, 0].unflatten(0, latents.shape[:-3]) * MAX_LOG_RAIN


class PreDiff(Model):
    kind = "prediff"
    config_type = PreDiffConfig
    samplers = ("ddpm", "ddim", "dpm-solver")
    spec: PreDiffConfig

    def __init__(self, spec: PreDiffConfig) -> None:
        channels, shape = spec.autoencoder.latent_channels, spec.denoiser
        patch = spec.autoencoder.factor * 2 ** (len(shape.levels) - 1)
        super().__init__(spec, Geometry(shape.context_frames, patch, patch, False), channels)
        self.autoencoder = KLAutoencoder(spec.autoencoder)
        self.denoiser = JoinedUNet(shape, channels, spec.dropout)
        self.alignment = AlignmentNetwork(spec.alignment, channels, merges=0)

    def features(self, rates: Tensor) -> Tensor:
        return self.autoencoder.encode(rates)

    def steps(self, sampler: str) -> int:
        return getattr(self.config, f"{sampler.replace('-', '_')}_steps")

    def conditioned(self, past: Tensor) -> Denoiser:
        """The noise predictor as a denoiser, given the latents of the past."""

        def denoise(noisy: Tensor, noise_level: float) -> Tensor:
            timestep = (NOISE_LEVELS - noise_level).abs().argmin()
            noise = self.denoiser(noisy * SCALES[timestep], noisy.new_tensor([timestep]), past)
            return (noisy - noise_level * noise) / (1 - noise_level)

        return denoise


def to_images(rate: Tensor) -> Tensor:
    """Rain (..., y, x) as the autoencoder's images (frame, 1, y, x)."""
    return to_log_rain(rate).reshape(-1, 1, *rate.shape[-2:]) / MAX_LOG_RAIN

"""The default kind of model: flow matching on the latents of a light autoencoder."""

from dataclasses import dataclass

import torch
from torch import Tensor

from prediff.diffusion.sampler import Denoiser, Sampler
from prediff.geometry.motion import LATTICE
from prediff.models.base import Geometry, Model, ModelConfig
from prediff.models.flow.context import Context
from prediff.models.flow.denoiser import CuboidDenoiser, DenoiserConfig, standardise
from prediff.nn.alignment import AlignmentConfig, AlignmentNetwork
from prediff.nn.unet import merge_patches
from prediff_autoencoder import AutoencoderConfig, RadarAutoencoder


@dataclass(frozen=True)
class FlowConfig(ModelConfig):
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    denoiser: DenoiserConfig = DenoiserConfig()
    alignment: AlignmentConfig = AlignmentConfig()
    multistep: Sampler = Sampler((1.0, 0.96, 0.87, 0.7, 0.44, 0.13), order=2)
    distilled: Sampler = Sampler((1.0,))

    def __post_init__(self) -> None:
        if not 0 < len(self.alignment.levels) < len(self.denoiser.levels):
            raise ValueError("alignment needs at least one level, and fewer than the denoiser")


class FlowModel(Model):
    """The autoencoder, the flow-matching denoiser, its distilled copy and the alignment network."""

    kind = "flow"
    config_type = FlowConfig
    samplers = ("distilled", "multistep")
    spec: FlowConfig

    def __init__(self, spec: FlowConfig) -> None:
        channels, shape = spec.autoencoder.latent_channels, spec.denoiser
        patch = LATTICE * shape.latent_multiple
        window = patch * max(level.window for level in (*shape.levels, *shape.context_levels))
        super().__init__(spec, Geometry(shape.context_frames, patch, window, True), channels)
        self.autoencoder = RadarAutoencoder(spec.autoencoder)
        self.denoiser = CuboidDenoiser(spec.denoiser, channels, spec.dropout)
        self.distilled = CuboidDenoiser(spec.denoiser, channels, spec.dropout, distilled=True)
        self.alignment = AlignmentNetwork(spec.alignment, channels=3, merges=2)

    def features(self, rates: Tensor) -> Tensor:
        return self.autoencoder.encode(rates)

    def estimate_log_rain(self, noisy: Tensor, noise_level: Tensor, context: Context) -> Tensor:
        """The alignment network's map (batch, lead, row / 2, column / 2)."""
        t = noise_level.reshape(-1, 1, 1, 1, 1)
        mean, deviation = context.mean[..., :1], context.deviation[..., :1]
        guess = mean + deviation * standardise(noisy[..., :1], t, mean, deviation)
        inputs = torch.cat(torch.broadcast_tensors(guess, mean, deviation), dim=-1)
        return merge_patches(guess).mean(-1) + self.alignment(inputs, t)

    def sampling(self, name: str) -> tuple[CuboidDenoiser, Sampler]:
        if name == "distilled":
            return self.distilled, self.config.distilled
        return self.denoiser, self.config.multistep


def conditioned(network: CuboidDenoiser, context: Context) -> Denoiser:
    def denoise(noisy: Tensor, noise_level: float) -> Tensor:
        return network(noisy, noisy.new_tensor([noise_level]), context)

    return denoise

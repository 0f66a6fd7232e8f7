"""The networks and samplers that make up one nowcasting model."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from prediff.diffusion.sampler import Denoiser, Sampler
from prediff.networks.alignment import AlignmentNetwork, AlignmentShape
from prediff.networks.context import Context
from prediff.networks.denoiser import CuboidDenoiser, DenoiserShape
from prediff_autoencoder import AutoencoderShape, RadarAutoencoder

SamplerName = Literal["distilled", "multistep"]
MAX_BLOCK_LEADS = 15


def block_leads(step_minutes: float) -> int:
    """How many leads are generated together: an hour's, and longer forecasts roll forward."""
    return min(math.ceil(60 / step_minutes), MAX_BLOCK_LEADS)


@dataclass(frozen=True)
class ModelSpec:
    autoencoder: AutoencoderShape = AutoencoderShape()
    denoiser: DenoiserShape = DenoiserShape()
    alignment: AlignmentShape = AlignmentShape()
    multistep: Sampler = Sampler((1.0, 0.96, 0.87, 0.7, 0.44, 0.13), order=2)
    distilled: Sampler = Sampler((1.0,))

    def __post_init__(self) -> None:
        if not 0 < len(self.alignment.levels) < len(self.denoiser.levels):
            raise ValueError("alignment needs at least one level, and fewer than the denoiser")


class LatentDiffusion(nn.Module):
    """The autoencoder, the flow-matching denoiser, its distilled copy and the alignment network."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        channels = spec.autoencoder.latent_channels
        self.autoencoder = RadarAutoencoder(spec.autoencoder)
        self.denoiser = CuboidDenoiser(spec.denoiser, channels)
        self.distilled = CuboidDenoiser(spec.denoiser, channels, distilled=True)
        self.alignment = AlignmentNetwork(spec.alignment)

    def sampling(self, name: SamplerName) -> tuple[CuboidDenoiser, Sampler]:
        if name == "distilled":
            return self.distilled, self.spec.distilled
        return self.denoiser, self.spec.multistep


def conditioned(network: CuboidDenoiser, context: Context) -> Denoiser:
    def denoise(noisy: Tensor, noise_level: float) -> Tensor:
        return network(noisy, noisy.new_tensor([noise_level]), context)

    return denoise

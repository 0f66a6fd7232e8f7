"""The denoiser: estimates clean future latents from noisy ones and the observations."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from prediff.diffusion.sampler import Denoiser
from prediff.models.flow.context import Context, ContextEncoder, LatentLayout
from prediff.nn.embedding import EMBEDDING_WIDTH, embedding
from prediff.nn.unet import CuboidUNet, Level, merge_patches, split_patches


@dataclass(frozen=True)
class DenoiserConfig:
    """The sizes of the denoiser's two U-Nets, finest level first.

    Attributes:
        context_frames: How many past frames it reads.
        context_levels: The network that reads them, which runs once for all members.
        levels: The network that denoises, which runs for each member and sampling step.
    """

    context_frames: int = 4
    context_levels: tuple[Level, ...] = (
        Level(64, down=1, up=1),
        Level(96, down=1, up=2, pattern="shifted_windows"),
        Level(128, down=2, up=1, pattern="shifted_windows"),
    )
    levels: tuple[Level, ...] = (
        Level(64, down=1, up=1),
        Level(96, down=1, up=1, pattern="time_window"),
        Level(128, down=1, up=1, pattern="time_window"),
    )

    def __post_init__(self) -> None:
        if not self.levels or len(self.levels) != len(self.context_levels):
            raise ValueError("levels and context_levels need the same length, at least 1")
        if self.context_frames < 2:
            raise ValueError("context_frames must be at least 2")

    @property
    def latent_multiple(self) -> int:
        """Rows and columns of latents must divide by this."""
        return 2 ** len(self.levels)


class CuboidDenoiser(nn.Module):
    """Works on latents (batch, lead, row, column, channel), noisy = (1 - t) clean + t noise.

    The network describes each clean latent by a mean and a deviation, and the result follows in
    closed form. So noise passes through where the future is uncertain and is removed exactly
    where it is dry, neither of which a small network learns well on its own.

    A plain denoiser returns the expected clean latent. A `distilled` one returns the end of the
    flow that passes through the noisy latent, which is a sample.
    """

    def __init__(
        self,
        shape: DenoiserConfig,
        layout: LatentLayout,
        dropout: float = 0.0,
        *,
        distilled: bool = False,
    ) -> None:
        super().__init__()
        self.distilled, channels = distilled, layout.channels
        widths = [level.width for level in shape.levels]
        # Dropout in the members' own network would be learned as spread, and missed without it.
        self.context = ContextEncoder(
            layout, shape.context_frames, shape.context_levels, widths, dropout
        )
        self.stem = nn.Linear(4 * 2 * channels, widths[0])
        self.noise_embedding = embedding(3)
        self.noise_inputs = nn.ModuleList(nn.Linear(EMBEDDING_WIDTH, width) for width in widths)
        self.unet = CuboidUNet(shape.levels)
        self.mean_head = nn.Linear(widths[0], 4 * channels)
        self.deviation_head = nn.Linear(widths[0], 4 * channels)
        for parameter in (*self.mean_head.parameters(), *self.deviation_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, noise_level: Tensor, context: Context) -> Tensor:
        """`noise_level` is t, (batch,) or (1,); a context of one serves a whole batch."""
        t = noise_level.reshape(-1, 1, 1, 1, 1)
        surprise = standardise(noisy, t, context.mean, context.deviation)
        guess = torch.addcmul(context.mean, context.deviation, surprise)
        level = self.noise_embedding(torch.cat([2 * t - 1, (3 * t).cos(), (t + 0.05).log()], -1))
        conditions = [
            features + project(level)
            for features, project in zip(context.features, self.noise_inputs, strict=True)
        ]
        tokens = self.stem(merge_patches(torch.cat([surprise, guess], dim=-1)))
        tokens = self.unet(tokens, conditions)[0]

        mean = torch.addcmul(context.mean, context.deviation, split_patches(self.mean_head(tokens)))
        deviation = context.deviation * split_patches(2 * self.deviation_head(tokens).sigmoid())
        surprise = standardise(noisy, t, mean, deviation)
        if not self.distilled:
            signal = (1 - t) * deviation
            surprise = surprise * signal * (signal.square() + t.square()).rsqrt()
        return torch.addcmul(mean, deviation, surprise)


def standardise(noisy: Tensor, t: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """The noisy latent in standard deviations, if the clean one has this mean and deviation."""
    if bool((t == 1).all()):  # Pure noise is standard already, and this is the common case.
        return noisy
    return (noisy - (1 - t) * mean) * (((1 - t) * deviation).square() + t.square()).rsqrt()


def conditioned(network: CuboidDenoiser, context: Context) -> Denoiser:
    def denoise(noisy: Tensor, noise_level: float) -> Tensor:
        return network(noisy, noisy.new_tensor([noise_level]), context)

    return denoise

"""The default kind of model: flow matching on the latents of a light autoencoder."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from prediff.diffusion.noise import intensity_noise, lead_minutes
from prediff.diffusion.sampler import Sampler
from prediff.geometry.motion import LATTICE
from prediff.models.block import Block, Draw, Geometry
from prediff.models.diffusion import DiffusionModel, Process
from prediff.models.flow import losses
from prediff.models.flow.batches import encode_window, latent_crops
from prediff.models.flow.conditioning import observe
from prediff.models.flow.config import FlowConfig, FlowRecipe
from prediff.models.flow.context import Context, Observations
from prediff.models.flow.denoiser import CuboidDenoiser, conditioned, standardise
from prediff.models.flow.distillation import distillation_loss
from prediff.models.stages import (
    FRAMES,
    Feed,
    Stage,
)
from prediff.nn.alignment import AlignmentNetwork
from prediff.nn.unet import merge_patches
from prediff_autoencoder import RadarAutoencoder, autoencoder_loss
from prediff_autoencoder.scale import KNEE_RATE, MAX_LOG_RAIN

EASED_ABOVE = math.log1p(80 / KNEE_RATE)
CACHED_LEADS = 3


class FlowModel(DiffusionModel):
    """The autoencoder, the flow-matching denoiser, its distilled copy and the alignment network."""

    kind = "flow"
    recipe = FlowRecipe()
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

    def named_samplers(self) -> dict[str, Sampler]:
        return {"distilled": self.config.distilled, "multistep": self.config.multistep}

    def _network(self, block: Block) -> CuboidDenoiser:
        return self.distilled if block.sampler is self.config.distilled else self.denoiser

    def condition(self, pasts: np.ndarray, block: Block) -> Context:
        scales = block.leads, block.step_minutes, block.pixel_km
        each = (observe(self.autoencoder, past, block.frame, *scales) for past in pasts)
        return self._network(block).context(Observations(*map(torch.cat, zip(*each, strict=True))))

    def process(self, condition: Context, block: Block, draw: Draw) -> Process:
        autoencoder, network = self.autoencoder, self._network(block)
        at_once = CACHED_LEADS if self.device.type == "cpu" else block.leads

        def render(latents: Tensor) -> Tensor:
            parts = (latents * autoencoder.latent_scale).split(at_once, dim=1)
            return self.to_rain(
                torch.cat([autoencoder.reconstruct(p) for p in parts], dim=1), block, draw, _eased
            )

        def estimate(noisy: Tensor, noise_level: float) -> Tensor:
            level = noisy.new_tensor([noise_level])
            return self.to_rain(
                self.estimate_log_rain(noisy, level, condition), block, draw, _eased
            )

        minutes, cells = lead_minutes(block.scales[0], block.leads), block.part.coarsened(LATTICE)
        noise = intensity_noise(
            minutes, cells, len(autoencoder.latent_scale), self.calibration.spread
        )
        denoiser = conditioned(network, condition)
        return Process(
            noise.white(draw.streams),
            noise.colour,
            denoiser,
            block.sampler,
            render,
            estimate,
            network.distilled,
        )

    def stages(self, recipe: FlowRecipe) -> list[Stage]:
        autoencoder = self.autoencoder
        latents = Feed(
            lambda window, plan: encode_window(window, autoencoder, plan.crop_pixels),
            lambda pool, rng, plan: latent_crops(pool, rng, plan.batch_frames, plan.crop_pixels),
        )
        return [
            Stage(
                "autoencoder",
                autoencoder,
                partial(autoencoder_loss, autoencoder, kl_weight=recipe.autoencoder.kl_weight),
                FRAMES,
                crop_multiple=4 * LATTICE,
                fine_tuned=False,
                finish=lambda batches: autoencoder.calibrate(torch.cat(list(batches))),
            ),
            Stage("denoiser", self.denoiser, partial(losses.flow_matching_loss, self), latents),
            Stage(
                "distillation",
                self.distilled,
                partial(distillation_loss, self, schedule=recipe.distillation),
                latents,
                start=lambda: self.distilled.load_state_dict(self.denoiser.state_dict()),
            ),
            Stage("alignment", self.alignment, partial(losses.alignment_loss, self), latents),
        ]


def _eased(log_rain: Tensor) -> Tensor:
    """Bends the heaviest rain smoothly towards the cap, where it would otherwise pile up."""
    excess = (log_rain - EASED_ABOVE).relu_()
    return log_rain.addcdiv(excess.square(), excess + (MAX_LOG_RAIN - EASED_ABOVE), value=-1)

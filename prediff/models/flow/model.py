"""The default family: flow matching on the latents of a light autoencoder."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prediff.diffusion.noise import lead_minutes
from prediff.diffusion.sampler import Sampler, with_fresh_noise
from prediff.models.block import Block, Draw, Geometry
from prediff.models.diffusion import DiffusionModel, Process
from prediff.models.flow import losses
from prediff.models.flow.batches import crop_feed
from prediff.models.flow.conditioning import observe
from prediff.models.flow.config import FlowConfig, FlowRecipe
from prediff.models.flow.context import Context, Observations
from prediff.models.flow.deformation_space import DeformationSpace
from prediff.models.flow.denoiser import CuboidDenoiser, conditioned, standardise
from prediff.models.flow.frame_space import FrameSpace
from prediff.models.flow.key_leads import to_all_leads
from prediff.models.stages import Stage
from prediff.nn.alignment import AlignmentNetwork
from prediff.nn.unet import merge_patches


class FlowModel(DiffusionModel):
    """An autoencoder, a flow-matching denoiser, its distilled copy and an alignment network."""

    kind = "flow"
    recipe = FlowRecipe()
    thread_safe = True
    config: FlowConfig

    def __init__(self, config: FlowConfig) -> None:
        sizes = config.denoiser
        space = (
            FrameSpace(config.autoencoder)
            if config.autoencoder.kind == "frame"
            else DeformationSpace(config.autoencoder, sizes.levels[0].width)
        )
        patch = space.layout.cell * sizes.latent_multiple
        window = patch * max(level.window for level in (*sizes.levels, *sizes.context_levels))
        geometry = Geometry(sizes.context_frames, patch, window)
        super().__init__(config, geometry, space.layout.feature_channels)
        self.autoencoder: FrameSpace | DeformationSpace = space
        self.denoiser = CuboidDenoiser(sizes, space.layout, config.dropout)
        self.distilled = CuboidDenoiser(sizes, space.layout, config.dropout, distilled=True)
        self.alignment = AlignmentNetwork(config.alignment, channels=3, merges=2)

    def network(self, distilled: bool) -> CuboidDenoiser:
        return self.distilled if distilled else self.denoiser

    def named_samplers(self) -> dict[str, Sampler]:
        return {"distilled": self.config.distilled, "multistep": self.config.multistep}

    def condition(self, pasts: np.ndarray, block: Block) -> tuple[Context, Any]:
        scales = block.leads, block.step_minutes, block.pixel_km
        each = (observe(self.autoencoder, past, block.frame, *scales) for past in pasts)
        observed = Observations(*map(torch.cat, zip(*each, strict=True)))
        keys = self.autoencoder.key_leads(block.leads, block.step_minutes)
        observed = observed._replace(
            ground=observed.ground[:, keys], minutes=observed.minutes[:, keys]
        )
        return self.read(observed, block.sampler is self.config.distilled)

    def read(self, observed: Observations, distilled: bool) -> tuple[Context, Any]:
        """What all members share: the denoiser's context, and the autoencoder's basis."""
        context = self.network(distilled).context(observed)
        return context, self.autoencoder.basis(observed, context if distilled else None)

    def process(self, condition: tuple[Context, Any], block: Block, draw: Draw) -> Process:
        (context, basis), space = condition, self.autoencoder
        distilled = block.sampler is self.config.distilled
        keys = space.key_leads(block.leads, block.step_minutes)

        def estimate(noisy: Tensor, noise_level: float) -> Tensor:
            level = noisy.new_tensor([noise_level])
            log_rain = self.estimate_log_rain(noisy, level, context, basis)
            return self.to_rain(to_all_leads(log_rain, keys), block, draw)

        minutes = lead_minutes(block.scales[0], block.leads)[:, keys]
        cells = block.part.coarsened(space.layout.cell)
        noise = space.noise(minutes, cells, distilled, self.calibration.spread)
        return Process(
            noise.white(draw.streams),
            noise.colour,
            conditioned(self.network(distilled), context),
            with_fresh_noise(
                block.sampler,
                lambda n: noise.colour(noise.white([(*key, n) for key in draw.streams])),
            ),
            space.renderer(self, basis, block, draw, distilled),
            estimate,
            distilled,
        )

    def estimate_log_rain(
        self, noisy: Tensor, noise_level: Tensor, context: Context, basis: Any
    ) -> Tensor:
        """The alignment network's map (batch, lead, row / 2, column / 2)."""
        t, mean, deviation = noise_level.reshape(-1, 1, 1, 1, 1), context.mean, context.deviation
        guess = mean + deviation * standardise(noisy, t, mean, deviation)
        guess, mean = (self.autoencoder.sketch(latents, basis) for latents in (guess, mean))
        inputs = torch.cat(torch.broadcast_tensors(guess, mean, deviation[..., :1]), dim=-1)
        return merge_patches(guess).mean(-1) + self.alignment(inputs, t)

    def features(self, rates: Tensor) -> Tensor:
        return self.autoencoder.features(rates)

    def stages(self, recipe: FlowRecipe) -> list[Stage]:
        space = self.autoencoder
        encoded, plain = crop_feed(space, encoded=True), crop_feed(space, encoded=False)

        def start_distillation() -> None:
            self.distilled.load_state_dict(self.denoiser.state_dict())
            space.start_distillation()

        parts = space.distilled_parts()
        student = nn.ModuleDict({"denoiser": self.distilled, **parts}) if parts else self.distilled
        distil = partial(losses.distillation_loss, self, schedule=recipe.distillation)
        return [
            space.stage(recipe.autoencoder),
            Stage(
                "denoiser",
                self.denoiser,
                partial(losses.flow_matching_loss, self),
                encoded,
                sampler="multistep",
            ),
            Stage("distillation", student, distil, plain, start=start_distillation),
            Stage("alignment", self.alignment, partial(losses.alignment_loss, self), encoded),
        ]

"""Latents that hold the future frames themselves, in cells of 4x4 pixels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from prediff.diffusion.noise import Noise, intensity_noise
from prediff.geometry.boxes import Box
from prediff.models.base import Model
from prediff.models.block import Block, Draw
from prediff.models.flow import scores
from prediff.models.flow.batches import Batch
from prediff.models.flow.context import LatentLayout
from prediff.models.flow.space import LatentSpace
from prediff.models.stages import FRAMES, AutoencoderSchedule, Stage
from prediff.nn.functional import weighted_mean
from prediff_autoencoder import AutoencoderConfig, RadarAutoencoder, autoencoder_loss
from prediff_autoencoder.model import BLOCK
from prediff_autoencoder.scale import KNEE_RATE, MAX_LOG_RAIN

EASED_ABOVE = math.log1p(80 / KNEE_RATE)  # 80 mm/h
CACHED_LEADS = 3  # Decoding so few at once stays in a CPU's cache.
SCORED_LEADS = 2  # Decoding is the costly part of distillation, so it takes only some leads.


class FrameSpace(RadarAutoencoder, LatentSpace):
    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__(config)
        channels = config.latent_channels
        self.layout = LatentLayout(BLOCK, channels, channels, channels, persistent=True)

    def describe(self, past: Tensor, newest: Tensor) -> Tensor:
        return self.encode(past)

    def features(self, rates: Tensor) -> Tensor:
        return self.encode(rates)

    def latents(self, batch: Batch, basis: Any) -> Tensor:
        return self.encode(batch.rates)

    def noise(self, minutes: Tensor, cells: Box, distilled: bool, spread: float = 1) -> Noise:
        return intensity_noise(minutes, cells, self.layout.channels, spread)

    def sketch(self, latents: Tensor, basis: Any) -> Tensor:
        return latents[..., :1]

    def log_rain(self, latents: Tensor, basis: Any, distilled: bool) -> Tensor:
        return self.reconstruct(latents * self.latent_scale)

    def renderer(
        self, model: Model, basis: Any, block: Block, draw: Draw, distilled: bool
    ) -> Callable[[Tensor], Tensor]:
        at_once = CACHED_LEADS if block.device.type == "cpu" else block.leads

        def render(latents: Tensor) -> Tensor:
            parts = [self.log_rain(part, basis, distilled) for part in latents.split(at_once, 1)]
            return model.to_rain(torch.cat(parts, dim=1), block, draw, _eased)

        return render

    def scores(self, pair: Tensor, batch: Batch, basis: Any, fairness: float) -> dict[str, Tensor]:
        truth, seen = self.latents(batch, basis), batch.seen(BLOCK)
        leads = torch.randperm(pair.shape[2])[:SCORED_LEADS].sort().values
        log_rain, rates = self.log_rain(pair[:, :, leads], basis, True), batch.rates[:, leads]
        intensities = pair[..., 0], truth[..., 0], seen[..., 0]
        return {
            "latent": weighted_mean(
                scores.pair_crps(pair, truth, fairness), seen * self.channel_weight
            ),
            "latent_change": scores.difference_score(*intensities, (-3, -2, -1), fairness) / 2,
            **scores.amount_scores(log_rain, rates, batch.weights[:, leads], 1, fairness),
            **scores.texture_scores(log_rain, rates, fairness),
        }

    def stage(self, schedule: AutoencoderSchedule) -> Stage:
        return Stage(
            "autoencoder",
            self,
            partial(autoencoder_loss, self, kl_weight=schedule.kl_weight),
            FRAMES,
            crop_multiple=4 * BLOCK,
            fine_tuned=False,
            finish=lambda batches: self.calibrate(torch.cat(list(batches))),
        )


def _eased(log_rain: Tensor) -> Tensor:
    """Bends the heaviest rain smoothly towards the cap, where it would otherwise pile up."""
    excess = (log_rain - EASED_ABOVE).relu_()
    return log_rain.addcdiv(excess.square(), excess + (MAX_LOG_RAIN - EASED_ABOVE), value=-1)

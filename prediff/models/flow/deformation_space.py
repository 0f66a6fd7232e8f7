"""Latents that say how the newest frame is displaced and how it grows, in cells of 8x8 pixels."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prediff.diffusion.noise import Noise
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.models.base import Model
from prediff.models.block import Block, Draw
from prediff.models.flow import scores
from prediff.models.flow.batches import Batch, crop_feed
from prediff.models.flow.context import Context, LatentLayout, Observations
from prediff.models.flow.deformation_noise import DeformationNoise
from prediff.models.flow.description import (
    DESCRIBED_CHANNELS,
    DRIFT,
    FILLED,
    LOOK_CHANNELS,
    describe_past,
    looks,
)
from prediff.models.flow.inflow import cut_out, fill_unobserved
from prediff.models.flow.key_leads import spaced_leads, to_all_leads
from prediff.models.flow.painter import Painter
from prediff.models.flow.space import LatentSpace
from prediff.models.flow.surroundings import VELOCITY
from prediff.models.flow.trends import DRIFT_FIELDS, Trends, trend_fields
from prediff.models.stages import AutoencoderSchedule, Stage
from prediff_autoencoder import AutoencoderConfig, deformation, measure_displacement, to_log_rain
from prediff_autoencoder.deformation import (
    CELL,
    DISPLACEMENT,
    FINE,
    GROWTH,
    MARGIN,
    SMOOTH_FIELDS,
    Basis,
    DeformationAutoencoder,
)

TEXTURE_SHARE = 1 / 8  # Most crops are scored at every other pixel, which is four times cheaper.
SCALE_JITTER = 0.1
MOST_STRAIN, STRAIN_WEIGHT = 0.25, 2.0  # Steeper gradients draw swirls and streaks.


class DeformationSpace(DeformationAutoencoder, LatentSpace):
    """Distillation tunes a copy of the decoder and of the noise; other samplers keep the first."""

    crop_leads = 3

    def __init__(self, config: AutoencoderConfig, features: int) -> None:
        super().__init__(config.latent_channels, config.width, config.mottle)
        channels = config.latent_channels
        self.layout = LatentLayout(CELL, channels, DESCRIBED_CHANNELS, LOOK_CHANNELS)
        self.first_noise = DeformationNoise(channels)
        self.distilled_noise = DeformationNoise(channels)
        self.distilled_decoder = copy.deepcopy(self.decoder)
        self.trends = Trends(features, config.width) if config.trends else None
        weights = torch.tensor([2, 1, 1] + [0.4] * (channels - DISPLACEMENT.stop))
        self.register_buffer("channel_weight", weights / weights.mean(), persistent=False)

    def describe(self, past: Tensor, newest: Tensor) -> Tensor:
        return describe_past(past, newest[MARGIN:-MARGIN, MARGIN:-MARGIN])

    def features(self, rates: Tensor) -> Tensor:
        return looks(to_log_rain(rates))

    def key_leads(self, leads: int, step_minutes: float) -> list[int]:
        """Displacement and growth change slowly. Every lead is still painted from real pixels."""
        return spaced_leads(leads, step_minutes)

    def anchor(
        self, past: np.ndarray, aligned: Tensor, frame: LagrangianFrame
    ) -> tuple[Tensor, Tensor]:
        box = frame.box.grown(MARGIN)
        newest, seen = torch.from_numpy(fill_unobserved(past[-1], box)).to(aligned.device)
        older = F.pad(_observed_log_rain(aligned[:-1]), (MARGIN,) * 4, value=torch.nan)
        standing = _observed_log_rain(torch.from_numpy(cut_out(past, box))).nanmean(0).to(newest)
        standing = torch.where(standing.isnan(), newest, standing)
        fields = deformation.smooth_fields(newest, seen, older, standing)
        if self.trends:
            velocity = frame.motion.at(box)
            trends = trend_fields(newest.cpu().numpy(), older.cpu().numpy(), velocity)
            fields = torch.cat([fields, torch.from_numpy(trends).to(fields)])
        return newest, fields

    def basis(self, observed: Observations, context: Context | None = None) -> Basis:
        ground, hours = observed.ground[..., :2].movedim(-1, 2).contiguous(), observed.minutes / 60
        smooth = observed.smooth[:, :SMOOTH_FIELDS]
        basis = Basis(observed.newest, smooth, ground, hours, observed.pixel_km)
        if not (self.trends and context):
            return basis
        steps = observed.minutes / observed.step_minutes[:, None]
        return self.trends(basis, observed.smooth, context.features[0], steps)

    def displacement(self, newest: np.ndarray, future: Tensor) -> np.ndarray:
        start = np.ascontiguousarray(newest[MARGIN:-MARGIN, MARGIN:-MARGIN])
        return measure_displacement(start, _observed_log_rain(future).numpy())

    def varied(self, crop: Batch, rng: np.random.Generator) -> Batch:
        """Turn or mirror it, and blur its scales, or the network would learn windows by heart."""
        swap, flips = rng.random() < 0.5, [axis for axis in (0, 1) if rng.random() < 0.5]
        signs = torch.tensor([-1.0 if axis in flips else 1.0 for axis in (1, 0)])

        def turned(field: Tensor, vector: slice | None = None, channels: int = -1) -> Tensor:
            field = field.flip([2 + axis for axis in flips])
            if vector and field.numel():
                pairs = field.movedim(channels, -1)[..., vector].unflatten(-1, (-1, 2))
                pairs.copy_((pairs * signs).flip([-1] if swap else []))
            return field.transpose(2, 3) if swap else field

        seen, (slower, wider) = crop.observed, rng.lognormal(0, SCALE_JITTER, 2).tolist()
        observed = Observations(
            turned(seen.latents, DRIFT),
            turned(seen.coverage),
            turned(seen.ground),
            turned(seen.surroundings, VELOCITY),
            turned(seen.newest[:, None])[:, 0],
            turned(seen.smooth, DRIFT_FIELDS, channels=1),
            seen.minutes * slower,
            seen.step_minutes * slower,
            seen.pixel_km * wider,
        )
        moves = turned(crop.displacement, slice(0, 2))
        return Batch(observed, turned(crop.rates), moves, crop.latest)

    def latents(self, batch: Batch, basis: Basis) -> Tensor:
        return self.encode(_observed_log_rain(batch.rates), batch.displacement, basis)

    def noise(self, minutes: Tensor, cells: Box, distilled: bool, spread: float = 1) -> Noise:
        return (self.distilled_noise if distilled else self.first_noise)(minutes, cells, spread)

    def sketch(self, latents: Tensor, basis: Basis) -> Tensor:
        blur = F.avg_pool2d(deformation.displace(latents, basis)[1][:, :, 0], CELL // FINE)
        return torch.addcmul(blur[..., None], latents[..., GROWTH], basis.growth_log_rain)

    def log_rain(self, latents: Tensor, basis: Basis, distilled: bool) -> Tensor:
        decoder = self.distilled_decoder if distilled else self.decoder
        noise = torch.randn_like(basis.pixels)
        return deformation.render(decoder(latents, basis), basis.pixels, noise, 1, decoder.mottle)

    def renderer(
        self, model: Model, basis: Basis, block: Block, draw: Draw, distilled: bool
    ) -> Callable[[Tensor], Tensor]:
        decoder = self.distilled_decoder if distilled else self.decoder
        painter = Painter(model, basis, block, draw, decoder.mottle)
        keys = self.key_leads(block.leads, block.step_minutes)
        return lambda latents: painter(to_all_leads(decoder(latents, basis), keys))

    def scores(
        self, pair: Tensor, batch: Batch, basis: Basis, fairness: float
    ) -> dict[str, Tensor]:
        terms = _decoded_scores(self.distilled_decoder, pair, batch, basis, fairness)
        return terms | {"strain": STRAIN_WEIGHT * _strain(pair, batch.observed, basis)}

    def stage(self, schedule: AutoencoderSchedule) -> Stage:
        loss = partial(self._autoencoder_loss, kl_weight=schedule.kl_weight)
        return Stage("autoencoder", self, loss, crop_feed(self, encoded=True), fine_tuned=False)

    def distilled_parts(self) -> dict[str, nn.Module]:
        parts = {"decoder": self.distilled_decoder, "noise": self.distilled_noise}
        return parts | {"trends": self.trends} if self.trends else parts

    def start_distillation(self) -> None:
        self.distilled_decoder.load_state_dict(self.decoder.state_dict())

    def _autoencoder_loss(self, batch: Batch, kl_weight: float) -> dict[str, Tensor]:
        """The CRPS of two decodings, so that fine noise stands for what the latents cannot hold."""
        basis = self.basis(batch.observed)
        mean, deviation = self.latents(batch, basis), self.log_deviation.exp()
        pair = mean + deviation * torch.randn(2, *mean.shape, device=mean.device)
        terms = _decoded_scores(self.decoder, pair, batch, basis, fairness=1)
        divergence = 0.5 * (mean.square() + deviation.square() - 1) - self.log_deviation
        return scores.summed(terms | {"kl": kl_weight * divergence.mean()})


def _decoded_scores(
    decoder: Any, pair: Tensor, batch: Batch, basis: Basis, fairness: float
) -> dict[str, Tensor]:
    """Score as a forecast is painted: from fields that lie between the decoder's own cells."""
    fields = [decoder(member, basis) for member in pair]
    grains = deformation.grain(torch.randn_like(batch.rates[0, [0, 0]]), decoder.mottle)
    down, across = torch.randint(1, FINE + 1, (2,)).tolist()
    inner = batch.rates[..., 2 + down : -6 + down, 2 + across : -6 + across]
    rates = F.pad(inner, (2, 6, 2, 6), value=torch.nan)  # Interpolation ends at the edges.

    def painted(count: int, stride: int) -> Tensor:
        shares = [(pixels - (stride - 1) / 2) / FINE for pixels in (down, across)]
        members = (
            deformation.paint(
                _between(own[:count], *shares), basis.pixels[:count], grain, FINE // stride
            )
            for own, grain in zip(fields, grains[:, ::stride, ::stride], strict=True)
        )
        return torch.stack(list(members))

    count = max(round(TEXTURE_SHARE * len(rates)), 1)
    thinned = painted(len(rates), 2), rates[..., ::2, ::2]
    return {
        **scores.amount_scores(*thinned, batch.weights, 2, fairness),
        "coarse_roughness": scores.roughness_score(*thinned, 2, fairness),
        **scores.texture_scores(painted(count, 1), rates[:count], fairness),
    }


def _strain(latents: Tensor, observed: Observations, basis: Basis) -> Tensor:
    """The squared excess of the gradients that the displacement and the motion have together."""
    steps = (observed.minutes / observed.step_minutes[:, None])[..., None, None, None]
    moves = latents[..., DISPLACEMENT] * basis.displacement_pixels / CELL
    moves = moves - steps * observed.surroundings[..., VELOCITY]
    if basis.shift is not None:
        moves = moves + basis.shift[..., ::2, ::2].movedim(2, -1) / CELL
    down, across = ((moves.diff(dim=axis).abs() - MOST_STRAIN).relu() for axis in (-3, -2))
    # A dry frame shows no strain.
    wet = F.max_pool2d(observed.latents[:, -1:, ..., FILLED], 3, 1, 1)[..., None].clamp(0.1, 1)
    return (wet[:, :, 1:] * down.square()).mean() + (wet[:, :, :, 1:] * across.square()).mean()


def _between(fields: Tensor, down: float, across: float) -> Tensor:
    fields = fields[:, :, :5]
    fields = fields.lerp(fields.roll(-1, dims=-2), down)
    return fields.lerp(fields.roll(-1, dims=-1), across)


def _observed_log_rain(rates: Tensor) -> Tensor:
    return torch.where(rates.isnan(), torch.nan, to_log_rain(rates))

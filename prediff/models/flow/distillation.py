"""The loss that turns the multistep denoiser into one that samples in one or two evaluations.

It copies the multistep sampler's members, and scores pairs of members against what happened.
Copying alone would pass on the teacher's bias and spread. Scoring pixels alone would leave the
fields free to be noise, so differences and area means are scored too.
"""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from prediff.models.flow.batches import Batch, draw_noise
from prediff.models.flow.config import DistillationSchedule
from prediff.models.flow.context import Context, Observations
from prediff.models.flow.denoiser import conditioned
from prediff.nn.functional import block_means, weighted_mean
from prediff_autoencoder import from_log_rain, to_log_rain

if TYPE_CHECKING:
    from prediff.models.flow.model import FlowModel

DECODED_LEADS = 2
MEAN_OF_MEMBERS = 20
# A fair pair leaves an outlying member free, so the scores of areas and peaks lean the other way.
AREA_FAIRNESS, PEAK_FAIRNESS = 0.88, 0.98
WEIGHTS = {
    "latent": 1.0,
    "change": 0.5,
    "total": 1.0,
    "rate": 2.0,
    "area": 0.5,
    "mean": 0.3,
    "texture": 1.0,
    "roughness": 1.5,
    "peak": 0.15,
}


def distillation_loss(
    model: "FlowModel", batch: Batch, schedule: DistillationSchedule
) -> dict[str, Tensor]:
    count, channel_weight = len(batch.latents), model.autoencoder.channel_weight
    context = _twice(model.distilled.context(batch.observed))
    noise = draw_noise(context.mean.shape, batch.observed.step_minutes.repeat(2))
    members = model.config.distilled(conditioned(model.distilled, context), noise)

    pair = members.unflatten(0, (2, count))
    terms = {
        **_latent_scores(pair, batch, channel_weight, schedule.fairness),
        **_pixel_scores(pair, batch, model, schedule.fairness),
    }
    if schedule.teacher_weight:
        taught = max(round(schedule.teacher_share * count), 1)
        terms["teacher"] = _copy_error(model, batch, members[:taught], noise[:taught])
    weights = WEIGHTS | {"teacher": schedule.teacher_weight}
    return terms | {"loss": torch.stack([weights[name] * terms[name] for name in terms]).sum()}


def pair_crps(pair: Tensor, truth: Tensor, fairness: float) -> Tensor:
    """The CRPS of two members, which is unbiased at `fairness` 1.

    Below 1 it trims the tails, which guards against wild members but makes the rain too light.
    """
    return 0.5 * ((pair - truth).abs().sum(0) - fairness * (pair[0] - pair[1]).abs())


def _copy_error(model: "FlowModel", batch: Batch, members: Tensor, noise: Tensor) -> Tensor:
    with torch.no_grad():
        observed = Observations(*(part[: len(noise)] for part in batch.observed))
        teacher = conditioned(model.denoiser, model.denoiser.context(observed))
        taught = model.config.multistep(teacher, noise)
    weight = batch.seen[: len(noise)] * model.autoencoder.channel_weight
    return weighted_mean((members - taught).square(), weight)


def _latent_scores(
    pair: Tensor, batch: Batch, channel_weight: Tensor, fairness: float
) -> dict[str, Tensor]:
    intensity, truth, seen = pair[..., 0], batch.latents[..., 0], batch.seen[..., 0]
    totals, true_totals = (block_means((x * seen).mean(-3), 16) for x in (intensity, truth))
    return {
        "latent": weighted_mean(
            pair_crps(pair, batch.latents, fairness), batch.seen * channel_weight
        ),
        "change": _difference_score(intensity, truth, seen, (-3, -2, -1), fairness),
        "total": pair_crps(totals, true_totals, AREA_FAIRNESS).mean(),
    }


def _pixel_scores(
    pair: Tensor, batch: Batch, model: "FlowModel", fairness: float
) -> dict[str, Tensor]:
    leads = torch.randperm(pair.shape[2])[:DECODED_LEADS]
    seen, truth = batch.rates[:, leads].isfinite().float(), batch.rates[:, leads].nan_to_num(0.0)
    autoencoder = model.autoencoder
    # Not capped, so that peaks above the cap are still pulled down.
    log_rain = autoencoder.reconstruct(pair[:, :, leads] * autoencoder.latent_scale).relu() * seen
    rates, true_log_rain = from_log_rain(log_rain), to_log_rain(truth)
    # Scaled by the past alone: a weight that knew the future would bias the forecast.
    latest = autoencoder.decode(batch.observed.latents[:, -1:])
    wetness = latest.mean((1, 2, 3), keepdim=True) + 0.3
    scale = wetness**-0.75
    areas = [
        (scale * pair_crps(block_means(rates, size), block_means(truth, size), share)).mean()
        for size, share in ((8, fairness), (32, AREA_FAIRNESS), (64, AREA_FAIRNESS))
    ]
    # The CRPS hardly feels the rare heavy rain that holds much of the mean. The squared error of
    # the ensemble mean does. Counting the ensemble's finite size, it also restrains wild members.
    errors = block_means(rates - truth, 64)
    squared = errors[0] * errors[1] + (errors[0] - errors[1]).square() / (2 * MEAN_OF_MEMBERS)
    return {
        "mean": (scale / wetness * squared).mean(),
        "rate": weighted_mean(scale * pair_crps(rates, truth, fairness), seen),
        "area": torch.stack(areas).sum(),
        "texture": _difference_score(log_rain, true_log_rain, seen, (-2, -1), fairness),
        "roughness": pair_crps(_roughness(log_rain), _roughness(true_log_rain), fairness).mean(),
        "peak": pair_crps(_peaks(log_rain), _peaks(true_log_rain), PEAK_FAIRNESS).mean(),
    }


def _roughness(log_rain: Tensor) -> Tensor:
    """How much a field varies in blocks of 2, 4 and 8 pixels, for each area of 64: its spectrum."""
    bands = []
    for size in (32, 16, 8):
        coarse = block_means(log_rain, 2)
        blocks = rearrange(log_rain, "... (h a) (w b) -> (a b) ... h w", a=2, b=2)
        bands.append(3 * block_means((blocks - coarse).abs().mean(0), size))
        log_rain = coarse
    return torch.stack(bands, dim=-1)


def _peaks(log_rain: Tensor) -> Tensor:
    """The root of each area's heaviest rain. One pixel's tail is too rare for a pair to feel."""
    highest = F.max_pool2d(log_rain.flatten(0, -3), min(32, log_rain.shape[-1]))
    return (highest.unflatten(0, log_rain.shape[:-2]).clamp_max(10) / 2).exp()


def _difference_score(
    pair: Tensor, truth: Tensor, seen: Tensor, axes: tuple[int, ...], fairness: float
) -> Tensor:
    """The CRPS of the differences between neighbours that were both seen, summed over axes."""
    scores = []
    for axis in axes:
        length = seen.shape[axis] - 1
        both = seen.narrow(axis, 0, length) * seen.narrow(axis, 1, length)
        scores.append(
            weighted_mean(pair_crps(pair.diff(dim=axis), truth.diff(dim=axis), fairness), both)
        )
    return torch.stack(scores).sum()


def _twice(context: Context) -> Context:
    parts = (context.mean, context.deviation, *context.features)
    mean, deviation, *features = (torch.cat([part, part]) for part in parts)
    return Context(mean, deviation, features)

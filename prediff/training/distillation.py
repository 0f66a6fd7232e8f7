"""The loss that turns the multistep denoiser into one that samples in one or two evaluations.

It copies the multistep sampler's members, and scores pairs of members against what happened.
Copying alone would pass on the teacher's bias and spread. Scoring pixels alone would leave the
fields free to be noise, so differences and area means are scored too.
"""

import torch
from torch import Tensor

from prediff.datasets.pool import Batch
from prediff.diffusion.model import LatentDiffusion, conditioned
from prediff.diffusion.noise import draw_noise
from prediff.networks.context import Context, Observations
from prediff.training.config import DistillationSchedule
from prediff.training.objectives import block_means, weighted_mean
from prediff_autoencoder import to_log_rain

DECODED_LEADS = 2
WEIGHTS = {
    "latent": 1.0,
    "change": 0.5,
    "total": 0.5,
    "rate": 1.0,
    "area": 0.3,
    "mean": 0.2,
    "texture": 1.0,
}


def distillation_loss(
    model: LatentDiffusion, batch: Batch, schedule: DistillationSchedule
) -> dict[str, Tensor]:
    count, channel_weight = len(batch.latents), model.autoencoder.channel_weight
    context = _twice(model.distilled.context(batch.observed))
    noise = draw_noise(context.mean.shape, batch.observed.step_minutes.repeat(2))
    members = model.spec.distilled(conditioned(model.distilled, context), noise)

    taught = max(round(schedule.teacher_share * count), 1)
    with torch.no_grad():
        observed = Observations(*(part[:taught] for part in batch.observed))
        teacher = conditioned(model.denoiser, model.denoiser.context(observed))
        taught_members = model.spec.multistep(teacher, noise[:taught])
    copy_error = (members[:taught] - taught_members).square()

    pair = members.unflatten(0, (2, count))
    terms = {
        "teacher": weighted_mean(copy_error, batch.seen[:taught] * channel_weight),
        **_latent_scores(pair, batch, channel_weight, schedule.fairness),
        **_pixel_scores(pair, batch, model, schedule.fairness),
    }
    weights = WEIGHTS | {"teacher": schedule.teacher_weight}
    return terms | {"loss": torch.stack([weights[name] * terms[name] for name in terms]).sum()}


def pair_crps(pair: Tensor, truth: Tensor, fairness: float) -> Tensor:
    """The CRPS of two members, which is unbiased at `fairness` 1.

    Below 1 it trims the tails, which guards against wild members but makes the rain too light.
    """
    return 0.5 * ((pair - truth).abs().sum(0) - fairness * (pair[0] - pair[1]).abs())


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
        "total": pair_crps(totals, true_totals, fairness).mean(),
    }


def _pixel_scores(
    pair: Tensor, batch: Batch, model: LatentDiffusion, fairness: float
) -> dict[str, Tensor]:
    leads = torch.randperm(pair.shape[2])[:DECODED_LEADS]
    seen, truth = batch.rates[:, leads].isfinite().float(), batch.rates[:, leads].nan_to_num(0.0)
    rates = model.autoencoder.decode(pair[:, :, leads]) * seen
    # Scaled by the past alone: a weight that knew the future would bias the forecast.
    latest = model.autoencoder.decode(batch.observed.latents[:, -1:])
    wetness = latest.mean((1, 2, 3), keepdim=True) + 0.3
    scale = wetness**-0.75
    areas = [
        (scale * pair_crps(block_means(rates, size), block_means(truth, size), fairness)).mean()
        for size in (8, 64)
    ]
    # The CRPS hardly feels the rare heavy rain that holds much of the mean. This product does: it
    # is an unbiased estimate of the squared error of the ensemble mean.
    errors = block_means(rates - truth, 64)
    return {
        "mean": (scale / wetness * errors[0] * errors[1]).mean(),
        "rate": weighted_mean(scale * pair_crps(rates, truth, fairness), seen),
        "area": torch.stack(areas).sum(),
        "texture": _difference_score(
            to_log_rain(rates), to_log_rain(truth), seen, (-2, -1), fairness
        ),
    }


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

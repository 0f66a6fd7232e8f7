"""What each stage of training minimises. Each returns named terms, and their sum as `loss`."""

import torch
import torch.nn.functional as F
from einops import repeat
from torch import Tensor

from prediff.datasets.pool import Batch
from prediff.diffusion.model import LatentDiffusion, conditioned
from prediff.diffusion.noise import draw_noise
from prediff.networks.context import Context, Observations
from prediff.training.config import DistillationSchedule
from prediff_autoencoder import to_log_rain

TYPICAL_DEVIATION = 0.6  # of a latent about its first guess
DECODED_LEADS = 2


def flow_matching_loss(model: LatentDiffusion, batch: Batch) -> dict[str, Tensor]:
    clean, count = batch.latents, len(batch.latents)
    weight = batch.seen * model.autoencoder.channel_weight
    strata = (
        torch.randperm(count, device=clean.device) + torch.rand_like(clean[:, 0, 0, 0, 0])
    ) / count
    noise_level = (0.03 + 0.97 * strata) ** 0.7  # More at the noisy end, where skill is decided.
    t = noise_level.reshape(-1, 1, 1, 1, 1)
    noisy = torch.lerp(clean, draw_noise(clean.shape, batch.observed.step_minutes), t)
    context = model.denoiser.context(batch.observed)
    error = model.denoiser(noisy, noise_level, context) - clean
    # The inverse of the error that remains on Gaussian data, so that all levels count alike.
    level_weight = ((1 - t) / t).square() + TYPICAL_DEVIATION**-2
    # Least when the first guess has the true mean and standard deviation.
    miss = (context.mean - clean).square() / context.deviation + context.deviation
    terms = {"flow": _mean(error.square() * level_weight, weight), "guess": _mean(miss, weight)}
    return terms | {"loss": terms["flow"] + 0.3 * terms["guess"]}


def distillation_loss(
    model: LatentDiffusion, batch: Batch, schedule: DistillationSchedule
) -> dict[str, Tensor]:
    """Copy the multistep sampler's members, and score pairs of members against what happened.

    Copying alone would pass on the teacher's bias and spread. Scoring pixels alone would leave
    the fields free to be noise, so differences and area means are scored too.
    """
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

    def score(pair: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
        return _mean(pair_crps(pair, truth, schedule.fairness), weight)

    pair = members.unflatten(0, (2, count))
    intensity, true_intensity, seen = pair[..., 0], batch.latents[..., 0], batch.seen[..., 0]
    terms = {
        "teacher": _mean(copy_error, batch.seen[:taught] * channel_weight),
        "latent": score(pair, batch.latents, batch.seen * channel_weight),
        "change": sum(
            score(intensity.diff(dim=axis), true_intensity.diff(dim=axis), _both(seen, axis))
            for axis in (-3, -2, -1)
        ),
        "total": score(
            *(_pool((x * seen).mean(-3), 16) for x in (intensity, true_intensity)),
            seen.new_ones(()),
        ),
    }

    leads = torch.randperm(pair.shape[2])[:DECODED_LEADS]
    covered = batch.rates[:, leads].isfinite().float()
    truth = batch.rates[:, leads].nan_to_num(0.0)
    rates = model.autoencoder.decode(pair[:, :, leads]) * covered
    # Scaled by the past alone: a weight that knew the future would bias the forecast.
    wetness = model.autoencoder.decode(batch.observed.latents[:, -1:]).mean((1, 2, 3), keepdim=True)
    scale = (wetness + 0.3) ** -0.75
    terms["rate"] = score(rates * scale, truth * scale, covered)
    terms["area"] = sum(
        score(_pool(rates, size) * scale, _pool(truth, size) * scale, covered.new_ones(()))
        for size in (8, 64)
    )
    log_rain, true_log_rain = to_log_rain(rates), to_log_rain(truth)
    terms["texture"] = sum(
        score(log_rain.diff(dim=axis), true_log_rain.diff(dim=axis), _both(covered, axis))
        for axis in (-2, -1)
    )
    weights = {"teacher": schedule.teacher_weight, "change": 0.5, "total": 0.5, "area": 0.3}
    return terms | {"loss": sum(weights.get(name, 1) * term for name, term in terms.items())}


def pair_crps(pair: Tensor, truth: Tensor, fairness: float) -> Tensor:
    """The CRPS of two members, which is unbiased at `fairness` 1.

    There, a member beyond the other costs nothing however wild it is. Just under 1 it does.
    """
    return 0.5 * ((pair - truth).abs().sum(0) - fairness * (pair[0] - pair[1]).abs())


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).mean() / weight.mean().clamp_min(1e-6)


def _both(seen: Tensor, axis: int) -> Tensor:
    length = seen.shape[axis] - 1
    return seen.narrow(axis, 0, length) * seen.narrow(axis, 1, length)


def _pool(fields: Tensor, size: int) -> Tensor:
    pooled = F.avg_pool2d(fields.flatten(0, -3), min(size, fields.shape[-1]))
    return pooled.unflatten(0, fields.shape[:-2])


def _twice(context: Context) -> Context:
    mean, deviation, *features = (
        repeat(part, "b ... -> (two b) ...", two=2)
        for part in (context.mean, context.deviation, *context.features)
    )
    return Context(mean, deviation, features)

"""The losses of the stages after the autoencoder: named terms, and their sum as `loss`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from prediff.geometry.boxes import Box
from prediff.models.flow.batches import Batch
from prediff.models.flow.config import DistillationSchedule
from prediff.models.flow.context import Context, Observations
from prediff.models.flow.denoiser import conditioned
from prediff.models.flow.scores import summed
from prediff.nn.functional import block_means, weighted_mean
from prediff_autoencoder import from_log_rain, to_log_rain

if TYPE_CHECKING:
    from prediff.models.flow.model import FlowModel

TYPICAL_DEVIATION = 0.6  # of a latent about its first guess


def flow_matching_loss(model: FlowModel, batch: Batch) -> dict[str, Tensor]:
    """Teaches the denoiser the expected clean latents, and its first guess their spread."""
    space, count = model.autoencoder, len(batch.rates)
    with torch.no_grad():
        clean = space.latents(batch, space.basis(batch.observed))
    weight = batch.seen(space.layout.cell) * space.channel_weight
    strata = torch.randperm(count, device=clean.device) + torch.rand(count, device=clean.device)
    # More at the noisy end, where skill is decided.
    noise_level = (0.03 + 0.97 * strata / count) ** 0.7
    t = noise_level.reshape(-1, 1, 1, 1, 1)
    noisy = torch.lerp(clean, _noise(model, batch.observed, distilled=False), t)
    context = model.denoiser.context(batch.observed)
    error = model.denoiser(noisy, noise_level, context) - clean
    # The inverse of the error that remains on Gaussian data, so that all levels count alike.
    level_weight = ((1 - t) / t).square() + TYPICAL_DEVIATION**-2
    # Least when the first guess has the true mean and standard deviation.
    miss = (context.mean - clean).square() / context.deviation + context.deviation
    flow = weighted_mean(error.square() * level_weight, weight)
    return summed({"flow": flow, "guess": 0.3 * weighted_mean(miss, weight)})


def distillation_loss(
    model: FlowModel, batch: Batch, schedule: DistillationSchedule
) -> dict[str, Tensor]:
    """Turns a copy of the denoiser into one that samples in one or two evaluations.

    Pairs of its members are scored against what happened. With a `teacher_weight`, it also
    copies the multistep sampler's members.
    """
    space, observed = model.autoencoder, batch.observed
    noise = _noise(model, observed, distilled=True, members=2)
    context, basis = model.read(observed, distilled=True)
    members = model.config.distilled(conditioned(model.distilled, _twice(context)), noise)
    pair = members.unflatten(0, (2, -1))
    terms = space.scores(pair, batch, basis, schedule.fairness)
    if schedule.teacher_weight:
        count = max(round(schedule.teacher_share * len(batch.rates)), 1)
        with torch.no_grad():
            context = model.denoiser.context(Observations(*(part[:count] for part in observed)))
            taught = model.config.multistep(conditioned(model.denoiser, context), noise[:count])
        weight = batch.seen(space.layout.cell)[:count] * space.channel_weight
        error = weighted_mean((members[:count] - taught).square(), weight)
        terms["teacher"] = schedule.teacher_weight * error
    return summed(terms)


def alignment_loss(model: FlowModel, batch: Batch) -> dict[str, Tensor]:
    """Estimate the rain that noisy latents stand for, as each sampler will ask.

    Pure noise stands for the distilled network's sample, and a noisy future for the future.
    """
    space, observed, distilled = model.autoencoder, batch.observed, bool(torch.rand(()) < 0.6)
    with torch.no_grad():
        noise = _noise(model, observed, distilled)
        context, basis = model.read(observed, distilled)
        if distilled:
            t = torch.ones_like(noise[:, :1, :1, :1, :1])
            clean = model.config.distilled(conditioned(model.distilled, context), noise)
        else:
            t, clean = torch.rand_like(noise[:, :1, :1, :1, :1]), space.latents(batch, basis)
        rates = from_log_rain(space.log_rain(clean, basis, distilled))
        target = to_log_rain(block_means(rates, 2 * rates.shape[-1] // clean.shape[-2]))
    error = model.estimate_log_rain(torch.lerp(clean, noise, t), t, context, basis) - target
    return {"loss": weighted_mean(error.square(), batch.seen(2 * space.layout.cell)[..., 0])}


def _noise(model: FlowModel, observed: Observations, distilled: bool, members: int = 1) -> Tensor:
    minutes, cells = observed.minutes.repeat(members, 1), Box.of(observed.latents.shape[2:])
    return model.autoencoder.noise(minutes, cells, distilled).draw(len(minutes))


def _twice(context: Context) -> Context:
    parts = (context.mean, context.deviation, *context.features)
    mean, deviation, *features = (torch.cat([part, part]) for part in parts)
    return Context(mean, deviation, features)

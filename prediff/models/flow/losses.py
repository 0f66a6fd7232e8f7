"""The losses of the denoiser and the alignment network: named terms, and their sum as `loss`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from prediff.models.flow.batches import Batch, draw_noise
from prediff.models.flow.denoiser import conditioned
from prediff.nn.functional import block_means, weighted_mean
from prediff_autoencoder import to_log_rain

if TYPE_CHECKING:
    from prediff.models.flow.model import FlowModel

TYPICAL_DEVIATION = 0.6  # of a latent about its first guess


def flow_matching_loss(model: "FlowModel", batch: Batch) -> dict[str, Tensor]:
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
    terms = {
        "flow": weighted_mean(error.square() * level_weight, weight),
        "guess": weighted_mean(miss, weight),
    }
    return terms | {"loss": terms["flow"] + 0.3 * terms["guess"]}


def alignment_loss(model: "FlowModel", batch: Batch) -> dict[str, Tensor]:
    """Estimate the rain that noisy latents stand for, as each sampler will ask.

    Pure noise stands for the distilled network's sample, and a noisy future for the future.
    """
    noise = draw_noise(batch.latents.shape, batch.observed.step_minutes)
    with torch.no_grad():
        if torch.rand(()) < 0.6:
            t, context = (
                torch.ones_like(noise[:, :1, :1, :1, :1]),
                model.distilled.context(batch.observed),
            )
            clean = model.config.distilled(conditioned(model.distilled, context), noise)
        else:
            t, context = (
                torch.rand_like(noise[:, :1, :1, :1, :1]),
                model.denoiser.context(batch.observed),
            )
            clean = batch.latents
        target = to_log_rain(block_means(model.autoencoder.decode(clean), 8))
    error = model.estimate_log_rain(torch.lerp(clean, noise, t), t, context) - target
    return {"loss": weighted_mean(error.square(), block_means(batch.seen[..., 0], 2))}

"""The losses of PreDiff's stages."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from prediff.data.pool import Frames
from prediff.diffusion.discrete import NOISE_LEVELS, SCALES, TIMESTEPS
from prediff.models.prediff.autoencoder import KLAutoencoder, to_images
from prediff.models.prediff.config import PreDiffRecipe
from prediff.nn.functional import block_means, weighted_mean
from prediff_autoencoder import PatchCritic, adversarial_losses, to_log_rain

if TYPE_CHECKING:
    from prediff.models.prediff.model import PreDiff


def kl_autoencoder_loss(
    autoencoder: KLAutoencoder,
    rate: Tensor,
    config: PreDiffRecipe,
    critic: PatchCritic | None = None,
) -> dict[str, Tensor]:
    truth, seen = to_images(rate), rate.isfinite()[:, None].float()
    posterior = autoencoder.network.encode(truth).latent_dist
    output = autoencoder.network.decode(posterior.sample()).sample.float() * seen
    terms = {
        "error": weighted_mean((output - truth).abs(), seen),
        "kl": posterior.kl().float().sum() / truth.numel(),
    }
    loss = terms["error"] + config.autoencoder.kl_weight * terms["kl"]
    if critic is not None:
        fooling, terms["critic"] = adversarial_losses(critic, output, truth, terms["error"])
        loss = loss + config.adversarial.weight * fooling + terms["critic"]
    return terms | {"loss": loss}


def noise_loss(model: PreDiff, batch: Frames) -> dict[str, Tensor]:
    with torch.no_grad():
        past = model.autoencoder.encode(batch.past)
    timestep, noise, noisy = _noised(model, batch.future)
    scale = SCALES[timestep].to(noisy).reshape(-1, 1, 1, 1, 1)
    error = model.denoiser(noisy * scale, timestep.to(noisy), past) - noise
    seen = block_means(batch.future.isfinite().float(), model.config.autoencoder.factor) == 1
    return {"loss": weighted_mean(error.square(), seen[..., None].float())}


def intensity_loss(model: PreDiff, batch: Frames) -> dict[str, Tensor]:
    timestep, _, noisy = _noised(model, batch.future)
    size = 2 * model.config.autoencoder.factor
    if model.config.as_released:  # Log rain is linear in SEVIR's codes, whose mean is guided.
        target = block_means(to_log_rain(batch.future), size)
    else:
        target = to_log_rain(block_means(batch.future.nan_to_num(0.0), size))
    error = model.alignment(noisy, NOISE_LEVELS[timestep].to(noisy)) - target
    return {
        "loss": weighted_mean(error.square(), block_means(batch.future.isfinite().float(), size))
    }


@torch.no_grad()
def _noised(model: PreDiff, future: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Random timesteps, noise, and the noisy latents on the flow's scale."""
    clean = model.autoencoder.encode(future, sampled=model.config.as_released)
    timestep = torch.randint(TIMESTEPS, (len(future),))
    noise, level = torch.randn_like(clean), NOISE_LEVELS[timestep].to(clean)
    return timestep, noise, torch.lerp(clean, noise, level.reshape(-1, 1, 1, 1, 1))

"""The adversarial loss of latent diffusion's autoencoders (Esser et al. 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PatchCritic(nn.Sequential):
    """Scores each patch of images (batch, 1, y, x): high if it looks real."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(1, width, 4, 2, 1), nn.LeakyReLU(0.2))
        for inputs in (width, 2 * width):
            self.extend([nn.Conv2d(inputs, 2 * inputs, 4, 2, 1), nn.GroupNorm(1, 2 * inputs)])
            self.append(nn.LeakyReLU(0.2))
        self.append(nn.Conv2d(4 * width, 1, 3, padding=1))


def adversarial_losses(
    critic: PatchCritic, output: Tensor, truth: Tensor, error: Tensor
) -> tuple[Tensor, Tensor]:
    """The autoencoder's loss and the critic's hinge loss; each reaches only its own weights.

    The first is scaled so that it pulls on `output` as hard as the reconstruction `error` does.
    """
    frozen = {name: weight.detach() for name, weight in critic.named_parameters()}
    fooling = -torch.func.functional_call(critic, frozen, output).float().mean()
    if output.requires_grad:
        usual, own = (
            torch.autograd.grad(loss, output, retain_graph=True)[0].norm()
            for loss in (error, fooling)
        )
        fooling = fooling * (usual / (own + 1e-8)).clamp_max(1e4)
    real, made = critic(torch.cat([truth, output.detach()])).float().chunk(2)
    return fooling, (F.relu(1 - real) + F.relu(1 + made)).mean() / 2

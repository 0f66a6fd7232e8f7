"""The noise of deformation latents, whose scales in space and time can be learned."""

import torch
from torch import Tensor, nn

from prediff.diffusion.noise import Noise, Octaves
from prediff.geometry.boxes import Box

# For cells of 1, 2, 4, ... latents (rows), and for growth, displacement and detail (columns).
VARIANCE_SHARES = (
    (0.22, 0.002, 0.8),
    (0.27, 0.18, 0.16),
    (0.20, 0.30, 0.01),
    (0.14, 0.24, 0.01),
    (0.10, 0.16, 0.01),
    (0.07, 0.12, 0.01),
)
LASTING_MINUTES = (
    (12, 30, 7),
    (22, 40, 12),
    (35, 60, 20),
    (50, 80, 30),
    (70, 100, 40),
    (90, 120, 50),
)
SQUARE_CELLS = 16


class DeformationNoise(nn.Module):
    """Its correlation in time is Matern's of order 3/2, so members change without jitter."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kinds = [0, 1, 1] + [2] * (channels - 3)
        # Kept as changes in the logarithm, so that weight decay pulls towards the tables above.
        self.share_changes = nn.Parameter(torch.zeros(len(VARIANCE_SHARES), 3))
        self.minute_changes = nn.Parameter(torch.zeros(len(LASTING_MINUTES), 3))

    def forward(self, minutes: Tensor, cells: Box, spread: float = 1) -> Noise:
        """For leads (batch, lead). `spread` scales growth and displacement."""
        shares = (minutes.new_tensor(VARIANCE_SHARES).log() + self.share_changes).softmax(0)
        lasting = minutes.new_tensor(LASTING_MINUTES) * self.minute_changes.exp()
        amplitudes = shares.sqrt() * minutes.new_tensor([spread, spread, 1])
        # Early leads part sooner than late ones, which share most of their error.
        clock = 2 * (30 * minutes).sqrt()
        apart = (clock[:, :, None] - clock[:, None]).abs()[:, None]
        apart = apart / lasting[:, None, self.kinds, None, None]
        correlations = (1 + apart) * (-apart).exp()
        return Noise([Octaves(amplitudes[:, self.kinds], correlations, 0, SQUARE_CELLS)], cells)

"""From digits and their tracks to frames, and the seeded generator of sequences."""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.diffusion.noise import seeded_generator
from prediff.experiments.nbody import physics
from prediff.experiments.nbody.digits import SIDE, SPLITS
from prediff.experiments.nbody.physics import BOX, DIGITS

REDUCTION = 2  # A frame's pixel is this many of the box's wide.


def centre_of_mass(digits: Tensor) -> Tensor:
    """(..., 2) of images (..., y, x), with pixel n at n."""
    profiles = torch.stack([digits.sum(-1), digits.sum(-2)], -2)
    index = torch.arange(digits.shape[-1], device=digits.device)
    return (profiles * index).sum(-1) / profiles.sum(-1).clamp_min(1e-6)


def placing(corners: Tensor, box: int = BOX) -> tuple[Tensor, ...]:
    """The matrices (..., box, 28) that put an image's rows and columns at corners (..., 2)."""
    pixels = torch.arange(box, device=corners.device) + 0.5
    offsets = pixels[:, None] - torch.arange(SIDE, device=corners.device)
    return (1 - (offsets - corners[..., None, None]).abs()).relu().unbind(-3)


@cache
def reducing(box: int, device: torch.device) -> Tensor:
    """The matrix (box / 2, box) of a bicubic reduction."""
    size, identity = (box // REDUCTION, box), torch.eye(box)[None, None]
    return F.interpolate(identity, size, mode="bicubic", antialias=True)[0, 0].to(device)


def render(digits: Tensor, tracks: Tensor, box: int = BOX) -> Tensor:
    """Frames (..., 64, 64) in [0, 1], where digits combine by their maximum.

    Args:
        digits: Images (..., digit, 28, 28) in [0, 1].
        tracks: Where their centres of mass go, (..., digit, 2).
        box: The side of the box, which is twice that of the frames.
    """
    rows, columns = placing(tracks - centre_of_mass(digits), box)
    full = reduce(torch.maximum, (rows @ digits @ columns.mT).unbind(-3))
    smaller = reducing(box, digits.device)
    return (smaller @ full @ smaller.T).clamp(0, 1)


@dataclass(frozen=True)
class Movie:
    """One sequence of N-body MNIST, which its split and number fix.

    Attributes:
        digits: (digit, 28, 28) in [0, 1].
        positions: (frame, digit, 2) in pixels of the box.
        velocities: Likewise, in pixels a step.

    Example:
        >>> Movie.draw(np.ones((9, 28, 28), np.uint8), "test", 0).frames().shape
        torch.Size([20, 64, 64])
    """

    digits: Tensor
    positions: Tensor
    velocities: Tensor

    @classmethod
    def draw(cls, images: np.ndarray, split: str, number: int) -> Movie:
        """A sequence with three of the split's `images`."""
        generator = stream(split, number)
        positions, velocities = physics.simulate(1, generator)
        return cls(choose(images, 1, generator)[0], positions[0], velocities[0])

    def frames(self) -> Tensor:
        """Ten frames of context, and the ten that follow."""
        return render(self.digits, self.positions)


def stream(split: str, number: int) -> torch.Generator:
    """Random numbers that no other split or number shares."""
    return seeded_generator((*SPLITS[split], number), torch.device("cpu"))


def choose(images: np.ndarray, count: int, generator: torch.Generator) -> Tensor:
    """Random digits (count, digit, 28, 28) in [0, 1]."""
    chosen = torch.randint(len(images), (count, DIGITS), generator=generator)
    return torch.from_numpy(images[chosen.numpy()]) / 255

"""The noise that sampling starts from, correlated in space and time as forecast errors are.

Such noise leaves a network little to move, so few steps give the full spread. It is a linear
function of white noise, and the white noise is fixed to its place, so tiles share it.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.geometry.boxes import Box

JITTER = 2e-5  # keeps the correlations of close leads positive definite
UPSAMPLING_GAIN = 1.08  # More than makes up for interpolation, giving a variance of about 1.1.


@dataclass(frozen=True)
class Octaves:
    """Some channels of noise, as a sum of layers with cells of 1, 2, 4, ... latents.

    Attributes:
        amplitudes: Each layer's standard deviation, (octave, channel).
        correlations: Between each layer's leads, (octave, batch, channel, lead, lead).
        first_stream: Tells these layers' random streams from those of other channels.
        square: White noise is drawn in squares of this many cells a side.
    """

    amplitudes: Tensor
    correlations: Tensor
    first_stream: int = 0
    square: int = 32


class Noise:
    """Gaussian noise (batch, lead, row, column, channel) in a box of latents.

    Example:
        >>> noise = intensity_noise(torch.tensor([[5.0, 10.0]]), Box(0, 0, 16, 16), channels=4)
        >>> noise.colour(noise.white([(0,), (1,)])).shape
        torch.Size([2, 2, 16, 16, 4])
    """

    def __init__(self, parts: Sequence[Octaves], box: Box) -> None:
        self._parts, self._boxes, self._device = parts, [box], parts[0].amplitudes.device
        for _ in range(max(len(part.amplitudes) for part in parts) - 1):
            # With the neighbours that interpolation reads, no value depends on where the box ends.
            self._boxes.append(self._boxes[-1].snapped(2).grown(4).coarsened(2))
        self._layers = [(part, octave) for part in parts for octave in range(len(part.amplitudes))]
        self._shapes = [
            (part.correlations.shape[-1], *self._boxes[octave].shape, part.amplitudes.shape[1])
            for part, octave in self._layers
        ]
        self._sizes = [math.prod(shape) for shape in self._shapes]

    def draw(self, batch: int) -> Tensor:
        """Noise from torch's global stream, for training."""
        return self.colour(torch.randn(batch, sum(self._sizes), device=self._device))

    def white(self, streams: Sequence[tuple[int, ...]]) -> Tensor:
        """Standard normals (stream, value) that depend only on the stream and the place."""
        white = torch.empty(len(streams), sum(self._sizes), device=self._device)
        for (part, octave), layer in zip(self._layers, self._split(white), strict=True):
            for stream, values in zip(streams, layer, strict=True):
                key = (*stream, part.first_stream + octave)
                anchored_normals(values, key, self._boxes[octave], part.square)
        return white

    def colour(self, white: Tensor) -> Tensor:
        """The noise of `white` (batch, value). This is linear, and differentiable."""
        layers = iter(self._split(white))
        with torch.autocast(self._device.type, enabled=False):
            channels = [
                self._summed([_mixed(next(layers), factor) for factor in _factors(part)])
                for part in self._parts
            ]
        return torch.cat(channels, dim=-1).contiguous()

    def _split(self, white: Tensor) -> list[Tensor]:
        pairs = zip(white.split(self._sizes, dim=1), self._shapes, strict=True)
        return [values.unflatten(1, shape) for values, shape in pairs]

    def _summed(self, layers: list[Tensor]) -> Tensor:
        """Layers (batch, channel, lead, row, column), finest first, as one with channels last."""
        total = layers[-1]
        for box, layer in reversed(list(zip(self._boxes, layers[:-1], strict=False))):
            rows, columns = box.within(box.snapped(2).grown(4)).region
            down, across = (_doubling(size, self._device) for size in total.shape[-2:])
            total = layer.add(down[rows] @ (total @ across[columns].T), alpha=UPSAMPLING_GAIN)
        return total.movedim(1, -1)


# For cells of 1, 2, 4, ... latents: the share of the variance, and the minutes that it lasts.
INTENSITY_SCALES = ((0.2, 10), (0.2, 18), (0.2, 30), (0.17, 50), (0.13, 80), (0.1, 120))
DETAIL_MINUTES = 5


def intensity_noise(minutes: Tensor, box: Box, channels: int, spread: float = 1) -> Noise:
    """Noise whose first channel is smooth and lasting, while the others are fine and brief.

    Args:
        minutes: The time of each lead, (batch, lead).
        box: The latents that it covers.
        channels: How many channels it has.
        spread: Scales the first channel.
    """
    apart = (minutes[:, :, None] - minutes[:, None]).abs()[None, :, None]
    shares, lasting = minutes.new_tensor(INTENSITY_SCALES).T
    correlations = (-apart / lasting[:, None, None, None, None]).exp()
    parts = [Octaves(spread * shares.sqrt()[:, None], correlations, first_stream=1)]
    if channels > 1:
        parts.append(Octaves(minutes.new_ones(1, channels - 1), (-apart / DETAIL_MINUTES).exp()))
    return Noise(parts, box)


def lead_minutes(step_minutes: Tensor, leads: int) -> Tensor:
    """The times (batch, lead) of the first `leads` steps, for steps (batch,)."""
    return step_minutes[:, None] * torch.arange(1, leads + 1, device=step_minutes.device)


def seeded_generator(stream: tuple[int, ...], device: torch.device) -> torch.Generator:
    """A generator that depends on the numbers of `stream` alone."""
    key = hashlib.blake2b(repr(tuple(map(int, stream))).encode(), digest_size=8)
    return torch.Generator(device).manual_seed(int.from_bytes(key.digest()))


def _factors(part: Octaves) -> Tensor:
    """Lower triangular, so that a lead's noise never depends on later leads."""
    jitter = JITTER * torch.eye(part.correlations.shape[-1], device=part.amplitudes.device)
    factors = torch.linalg.cholesky_ex(part.correlations + jitter).L
    return factors * part.amplitudes[:, None, :, None, None]


def _mixed(white: Tensor, factor: Tensor) -> Tensor:
    """Mix the leads of (batch, lead, row, column, channel) by (batch, channel, lead, lead)."""
    mixed = factor @ white.flatten(2, 3).permute(0, 3, 1, 2).contiguous()
    return mixed.unflatten(3, white.shape[2:4])


@lru_cache(maxsize=64)
def _doubling(size: int, device: torch.device) -> Tensor:
    """Bicubic interpolation along one axis as a matrix, which a CPU applies ten times faster."""
    with torch.inference_mode(False):
        return F.interpolate(torch.eye(size)[None, None], None, (2, 1), "bicubic")[0, 0].to(device)


def anchored_normals(values: Tensor, stream: tuple[int, ...], box: Box, side: int) -> None:
    """Fill (lead, row, column, channel) with normals, each square from a stream of its own."""
    squares, shape = box.coarsened(side), (len(values), side, side, values.shape[-1])
    for row, column in product(
        range(squares.top, squares.bottom), range(squares.left, squares.right)
    ):
        generator = seeded_generator((*stream, row, column), values.device)
        square = Box(*(side * edge for edge in (row, column, row + 1, column + 1)))
        drawn, shared = torch.randn(shape, generator=generator, device=values.device), square & box
        values[:, *shared.within(box).region] = drawn[:, *shared.within(square).region]

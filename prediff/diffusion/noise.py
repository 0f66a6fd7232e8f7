"""The noise that the flow starts from."""

import hashlib
from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.geometry.boxes import Box

# For scales of 1, 2, 4, ... latents: the share of the variance, and the minutes that it lasts.
INTENSITY_SCALES = ((0.2, 10), (0.2, 18), (0.2, 30), (0.17, 50), (0.13, 80), (0.1, 120))
DETAIL_MINUTES = 5
SQUARE_LATENTS = 32
UPSAMPLING_GAIN = 1.08  # more than makes up for interpolation, giving a variance of 1.1


# Independent standard normals (batch, lead, row, column, channel) for a layer and box of latents.
White = Callable[[int, Box, tuple[int, int, int]], Tensor]


def draw_noise(
    shape: torch.Size,
    step_minutes: Tensor,
    white: White | None = None,
    origin: tuple[int, int] = (0, 0),
) -> Tensor:
    """Gaussian noise (batch, lead, row, column, channel) of about unit variance.

    Errors in rain intensity (channel 0) are correlated over wide areas and many leads. Noise that
    is correlated likewise leaves the network little to move, so few steps give the full spread.
    """
    batch, leads, rows, columns, channels = shape

    def lasting(layer: int, box: Box, depth: int, minutes: float) -> Tensor:
        if white:
            noise = white(layer, box, (batch, leads, depth))
        else:
            noise = torch.randn(batch, leads, *box.shape, depth, device=step_minutes.device)
        memory = (-step_minutes / minutes).exp().reshape(-1, 1, 1, 1)
        noise[:, 1:] *= (1 - memory.square()).sqrt()[:, None]
        for lead in range(1, leads):
            noise[:, lead].addcmul_(noise[:, lead - 1], memory)
        return noise

    def intensity(octave: int, box: Box) -> Tensor:
        share, minutes = INTENSITY_SCALES[octave]
        layer = lasting(1 + octave, box, 1, minutes)[..., 0] * share**0.5
        if octave + 1 == len(INTENSITY_SCALES):
            return layer
        # With the neighbours that interpolation reads, values do not depend on where the box ends.
        wider = box.snapped(2).grown(4)
        coarse = F.interpolate(
            intensity(octave + 1, wider.coarsened(2)), scale_factor=2, mode="bicubic"
        )
        return layer.add_(coarse[(..., *box.within(wider).region)], alpha=UPSAMPLING_GAIN)

    box = Box(*origin, origin[0] + rows, origin[1] + columns)
    return torch.cat(
        [intensity(0, box)[..., None], lasting(0, box, channels - 1, DETAIL_MINUTES)], dim=-1
    )


def seeded_generator(stream: tuple[int, ...], device: torch.device) -> torch.Generator:
    key = hashlib.blake2b(repr(tuple(map(int, stream))).encode(), digest_size=8)
    return torch.Generator(device).manual_seed(int.from_bytes(key.digest()))


def anchored_white(
    stream: tuple[int, ...], device: torch.device, layer: int, box: Box, sizes: tuple[int, int, int]
) -> Tensor:
    """White noise that is a function of the stream and the place, drawn square by square."""
    batch, leads, depth = sizes
    noise = torch.empty(batch, leads, *box.shape, depth, device=device)
    squares = box.coarsened(SQUARE_LATENTS)
    for row, column in product(
        range(squares.top, squares.bottom), range(squares.left, squares.right)
    ):
        generator = seeded_generator((*stream, layer, row, column), device)
        square = Box(*(SQUARE_LATENTS * edge for edge in (row, column, row + 1, column + 1)))
        values = torch.randn(batch, leads, *square.shape, depth, generator=generator, device=device)
        shared = square & box
        noise[:, :, *shared.within(box).region] = values[:, :, *shared.within(square).region]
    return noise


def times_covariance(latents: Tensor, step_minutes: float, longest: float) -> Tensor:
    """Multiply by a smooth model of the noise's covariance at scales up to `longest` latents."""

    def distances(axis: int) -> Tensor:
        places = torch.arange(latents.shape[axis], device=latents.device, dtype=latents.dtype)
        return (places[:, None] - places).abs()

    product = latents.clone()
    product[..., 0] = 0
    with torch.autocast(latents.device.type, enabled=False):
        for octave, (share, minutes) in enumerate(INTENSITY_SCALES):
            if octave and 2**octave > longest:
                break
            in_time = (-distances(1) * step_minutes / minutes).exp()
            # Clamped, as tiny values would be subnormal and slow.
            down, across = (
                (-(distances(a) / 2**octave).square().clamp_max(30)).exp() for a in (2, 3)
            )
            product[..., 0] += share * torch.einsum(
                "st,btyx->bsyx", in_time, down @ latents[..., 0] @ across
            )
    return product

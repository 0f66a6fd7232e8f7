"""An autoencoder whose latents say how the newest radar frame changes.

Most of a storm's uncertainty is where it will be and how much it will grow. The decoder applies
such a change to the real frame, so cells stay cells and each radar keeps its own texture.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prediff_autoencoder.images import blurred, box_blur, read, roughness, sample, upsampled

CELL = 8  # pixels a side of one latent
FINE = 4  # pixels a side of the cells in which the decoder's smooth fields are kept
MARGIN = 32  # pixels of the newest frame beyond the latents, from which rain can be displaced
GROWTH, DISPLACEMENT = slice(0, 1), slice(1, 3)  # channels; the others are learned
TYPICAL_PIXELS = 8.0  # of displacement after an hour, at 1 km
NOISE_LIMIT = 2.5
# Unbounded, fine noise would be learned as a cheap way to spread, and new rain would be speckle.
MOST_PLAIN_NOISE, MOST_TEXTURED_NOISE = 0.12, 0.45
MOTTLE_GAIN = 5.7  # gives the coarse grain a variance of about 1
SMOOTH_FIELDS, GROUND_FIELDS = 7, 2


class Basis(NamedTuple):
    """What latents are relative to.

    Attributes:
        pixels: Log rain (batch, y, x) of the newest frame, with `MARGIN` on each side.
        smooth: Its `smooth_fields`, (batch, 7, y / 4, x / 4), with that margin too.
        ground: The past's mean and latest log rain at the place where each cell will be,
            (batch, lead, 2, y / 4, x / 4).
        hours: The leads, (batch, lead).
        pixel_km: The side of a pixel, (batch,).
        shift: A displacement in pixels that all members share, (batch, lead, 2, y / 4, x / 4).
        change: Log rain that is added to the frame, (batch, lead, 1, y / 4, x / 4) with the margin.
        hints: Added to the decoder's hidden channels, (batch, lead, row, column, channel).
    """

    pixels: Tensor
    smooth: Tensor
    ground: Tensor
    hours: Tensor
    pixel_km: Tensor
    shift: Tensor | None = None
    change: Tensor | None = None
    hints: Tensor | None = None

    @property
    def displacement_pixels(self) -> Tensor:
        """The pixels that a unit of displacement stands for, (batch, lead, 1, 1, 1)."""
        pixels = TYPICAL_PIXELS * self.hours**0.8 / self.pixel_km[:, None].sqrt()
        return pixels[..., None, None, None]

    @property
    def growth_log_rain(self) -> Tensor:
        """The log rain that a unit of growth stands for, (batch, lead, 1, 1, 1)."""
        return self.hours.sqrt()[..., None, None, None] / 2


def smooth_fields(newest: Tensor, seen: Tensor, older: Tensor, standing: Tensor) -> Tensor:
    """What the decoder displaces besides the pixels, (7, y / 4, x / 4).

    They are the newest frame's blur, roughness and local peak, the unobserved share, the blur's
    excess over its wider surroundings, its rise since the older frames, and the standing rain.

    Args:
        newest: Log rain (y, x) with no gaps, and with the margin.
        seen: 1 where that was observed, (y, x).
        older: Log rain (frame, y, x) carried to the start time, NaN where unobserved.
        standing: The past's mean log rain on the fixed grid, (y, x).
    """
    rise = (seen * (newest - older)).nanmean(0).nan_to_num(0.0)
    images = torch.stack([newest, roughness(newest[None, None])[0, 0], 1 - seen, rise, standing])
    blur, rough, unseen, rise, standing = blurred(F.avg_pool2d(images[None], FINE)).split(1, dim=1)
    wide = F.avg_pool2d(blurred(blur), 7, 1, 3, count_include_pad=False)
    peak = F.max_pool2d(F.max_pool2d(newest[None, None], FINE), 3, 1, 1)
    return torch.cat([blur, 4 * blurred(rough), peak, unseen, blur - wide, rise, standing], 1)[0]


class DeformationDecoder(nn.Module):
    """From latents (batch, lead, row, column, channel) to the smooth fields that `render` takes.

    A basis with a batch of one serves any batch of latents.
    """

    def __init__(self, channels: int, width: int, mottle: float = 0) -> None:
        super().__init__()
        self.mottle, shares = mottle, (CELL // FINE) ** 2
        self.near = nn.Conv2d(channels + SMOOTH_FIELDS, width, 3, padding=1)
        self.ground = nn.Linear(GROUND_FIELDS + 3, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.gains = nn.Linear(width, 9)
        self.residual = nn.Linear(width, shares, bias=False)
        with torch.no_grad():  # It starts by displacing the frame and adding the growth.
            self.gains.weight.mul_(0.05)
            self.residual.weight.mul_(0.05)
            self.gains.bias.zero_()[:4] = torch.tensor([0, -0.05, -1, -1])

    def forward(self, latents: Tensor, basis: Basis) -> Tensor:
        """(batch, lead, 6, y / 4, x / 4): the x and y that each cell reads in `basis.pixels`, from
        -1 to 1, then the gain on what it reads, an offset, the size of fine noise, and a bound.
        """
        batch, leads = latents.shape[:2]
        places, smooth = displace(latents, basis)
        hours, km = torch.broadcast_tensors(basis.hours, basis.pixel_km[:, None])
        timing = torch.stack([hours.log() / 2 + 0.5, 2 * hours - 1, km.log()], dim=-1)
        ground = _to_cells(basis.ground)
        ground = torch.cat([ground, timing[:, :, None, None].expand(*ground.shape[:4], 3)], dim=-1)
        inputs = torch.cat([latents, _to_cells(smooth)], dim=-1).flatten(0, 1)
        hidden = self.near(inputs.movedim(-1, 1)).movedim(1, -1).unflatten(0, (batch, leads))
        shared = self.ground(ground) if basis.hints is None else self.ground(ground) + basis.hints
        hidden = F.silu(self.mix((hidden + shared).relu_()))

        # Intensities and positions need more than 16 bits.
        gains = self.gains(hidden).float().movedim(-1, 2).contiguous()
        detail, offset, sizes, weights = gains.split([1, 1, 2, 5], dim=2)
        growth = (latents[..., GROWTH] * basis.growth_log_rain).movedim(-1, 2)
        coarse = [2 * detail.sigmoid(), offset + growth, sizes.sigmoid(), weights / 2]
        fine = upsampled(torch.cat(coarse, dim=2), CELL // FINE)
        detail, offset, textured, plain, kept, *weights = fine.unbind(2)

        blur, rough, peak, _, excess, rise, standing = smooth.unbind(2)
        usual, latest = basis.ground.unbind(2)
        offset = offset + F.pixel_shuffle(self.residual(hidden).float().movedim(-1, 2), 2)[:, :, 0]
        offset = offset.addcmul(1 + kept - detail, blur)
        if basis.change is not None:
            change = basis.change.expand(batch, -1, -1, -1, -1).flatten(0, 1)
            offset = offset + sample(change, places.flatten(0, 1)).view_as(offset)
        for weight, field in zip(
            weights, (excess, rise, usual - standing, latest - blur), strict=True
        ):
            offset = offset.addcmul(weight, field)
        noise = (MOST_PLAIN_NOISE * plain).addcmul(textured, rough, value=MOST_TEXTURED_NOISE)
        noise = noise * math.hypot(1, self.mottle)
        bound = offset.addcmul(detail, peak).add(noise, alpha=NOISE_LIMIT).detach()
        return torch.cat([places, torch.stack([detail, offset, noise, bound], dim=2)], dim=2)


class DeformationAutoencoder(nn.Module):
    """A variational autoencoder of future frames, given the newest one.

    Each latent stands for 8x8 pixels. Channel 0 is growth, 1 and 2 are the (x, y) displacement,
    and the others are learned from what those leave unexplained. All are of about unit size.

    Args:
        channels: Channels of a latent, at least 4.
        width: Hidden channels of the encoder and decoder.
        mottle: As in `AutoencoderConfig`.

    Example:
        >>> newest, ground = torch.ones(96, 96), torch.zeros(1, 3, 2, 8, 8)
        >>> smooth = smooth_fields(newest, torch.ones(96, 96), newest[None], newest)
        >>> hours, pixel_km = torch.tensor([[0.1, 0.2, 0.3]]), torch.ones(1)
        >>> basis = Basis(newest[None], smooth[None], ground, hours, pixel_km)
        >>> model = DeformationAutoencoder(channels=5, width=16)
        >>> latents = model.encode(torch.ones(1, 3, 32, 32), torch.zeros(1, 3, 4, 4, 2), basis)
        >>> fields, noise = model.decoder(latents, basis), torch.randn(1, 96, 96)
        >>> render(fields, basis.pixels, noise, mottle=model.decoder.mottle).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, channels: int, width: int, mottle: float = 0) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d((CELL // 2) ** 2, width, 3, padding=1, bias=False),
            nn.SiLU(),
            nn.Conv2d(width, channels - DISPLACEMENT.stop, 1, bias=False),
        )
        self.log_deviation = nn.Parameter(torch.full((channels,), -2.5))
        self.decoder = DeformationDecoder(channels, width, mottle)

    def encode(self, log_rain: Tensor, displacement: Tensor, basis: Basis) -> Tensor:
        """The posterior mean (batch, lead, row, column, channel).

        Args:
            log_rain: The future (batch, lead, y, x), NaN where unobserved.
            displacement: From `measure_displacement`, (batch, lead, row, column, 2) in pixels.
            basis: The newest frame.
        """
        moves = displacement / basis.displacement_pixels
        with torch.no_grad():
            places, _ = displace(F.pad(moves, (1, 0)), basis)
            moved = read(basis.pixels[:, None], upsampled(places, FINE))[:, :, 0]
            left = F.avg_pool2d((log_rain - moved).nan_to_num(0.0), 2)
            growth = F.avg_pool2d(left, CELL // 2)[..., None] / basis.growth_log_rain
        learned = self.encoder(4 * F.pixel_unshuffle(left.flatten(0, 1)[:, None], CELL // 2))
        learned = learned.float().movedim(1, -1).unflatten(0, left.shape[:2])
        return torch.cat([growth, moves, learned], dim=-1)


def displace(latents: Tensor, basis: Basis) -> tuple[Tensor, Tensor]:
    """Where each fine cell reads the basis, and the smooth fields there.

    Both are (batch, lead, channel, y / 4, x / 4).
    """
    moves = _to_fine(_blurred_cells(latents[..., DISPLACEMENT]) * basis.displacement_pixels)
    if basis.shift is not None:
        moves = moves + basis.shift
    height, width = basis.pixels.shape[-2:]
    y, x = (MARGIN + FINE * (torch.arange(n, device=moves.device) + 0.5) for n in moves.shape[-2:])
    centres = torch.stack(torch.meshgrid(2 * x / width - 1, 2 * y / height - 1, indexing="xy"))
    places = torch.addcmul(centres, moves, moves.new_tensor([2 / width, 2 / height])[:, None, None])
    return places, read(basis.smooth, places)


def render(
    fields: Tensor, pixels: Tensor, noise: Tensor, factor: int = FINE, mottle: float = 0
) -> Tensor:
    """Log rain (batch, lead, y, x), of which zero and below is dry.

    Args:
        fields: From the decoder, (batch, lead, 6, row, column), or any resampling of them.
        pixels: `Basis.pixels`.
        noise: Standard normals (batch, y, x) with even sides. They repeat if they are too few.
        factor: The result's pixels for each cell; under 4 it is a thinned image.
        mottle: The decoder's `mottle`.
    """
    rows, columns = (
        torch.arange(cells * factor, device=noise.device) * FINE // factor % side
        for cells, side in zip(fields.shape[-2:], noise.shape[-2:], strict=True)
    )
    return paint(fields, pixels, grain(noise, mottle)[:, None, rows][..., columns], factor)


def grain(noise: Tensor, mottle: float) -> Tensor:
    """Fine texture (batch, y, x) from standard normals. Copies of it join without a seam."""
    wrapped = F.pad(noise[:, None], (4,) * 4, mode="circular")
    texture = torch.lerp(wrapped, box_blur(wrapped), 0.75).mul_(1.9)
    if mottle:
        coarse = F.avg_pool2d(wrapped, 2)
        coarse = F.interpolate(torch.lerp(coarse, box_blur(coarse), 0.7), None, 2, "bilinear")
        texture = texture.add_(coarse, alpha=MOTTLE_GAIN * mottle).div_(math.hypot(1, mottle))
    return texture[:, 0, 4:-4, 4:-4].clamp(-NOISE_LIMIT, NOISE_LIMIT)


def paint(
    fields: Tensor, pixels: Tensor, texture: Tensor, factor: int = FINE, border: int = 0
) -> Tensor:
    """As `render`, leaving out `border` cells on each side.

    `texture` is the `grain` at the result's pixels. Displaced, it would be drawn into streaks.
    """
    places, gains = upsampled(fields[:, :, :5], factor, border).split([2, 3], dim=2)
    detail, offset, size = gains.unbind(2)
    return offset.addcmul(detail, read(pixels[:, None], places)[:, :, 0]).addcmul_(size, texture)


def _blurred_cells(cells: Tensor) -> Tensor:
    """Displacement that changes from one latent to the next would draw swirls."""
    planes = blurred(cells.flatten(0, 1).movedim(-1, 1))
    return planes.movedim(1, -1).unflatten(0, cells.shape[:2])


def _to_cells(fields: Tensor) -> Tensor:
    return _cell_means(fields).movedim(2, -1)


def _cell_means(fields: Tensor) -> Tensor:
    one, other = fields.unflatten(-2, (-1, 2)).unbind(-2)
    one, other = (one + other).unflatten(-1, (-1, 2)).unbind(-1)
    return (one + other) / 4


def _to_fine(cells: Tensor) -> Tensor:
    return upsampled(cells.movedim(-1, 2), CELL // FINE)

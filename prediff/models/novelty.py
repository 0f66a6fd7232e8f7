"""How far radar frames lie from a model's training data, in their level and in their texture."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prediff_autoencoder import to_log_rain

Encoder = Callable[[Tensor], Tensor]
PATCH_PIXELS, PIECE_PIXELS = 48, 480
BANK_PATCHES, DIMENSIONS, NEIGHBOURS = 4096, 20, 3
WET_RATE, LEAST_WET_SHARE = 0.1, 0.02
# A few odd patches, as of clutter, are in any image, so the strangest are passed over.
ODD_SHARE, ODD_PATCHES = 0.15, 3
NOISE_VARIANCE = 0.03  # Directions in which training patches vary less are not stretched further.
LIMIT_QUANTILE = 0.99
# In an archive of one storm, every window has a near twin and nearly the same level.
LEAST_LIMIT, LEAST_LEVEL_FACTOR = 1.0, 4.0
ECHO_RATE = 0.01
LEAST_WET_PIXELS = 500  # With fewer, the level would be that of clutter or insects.
LEVEL_QUANTILES = (0.02, 0.5, 0.9)  # The lightest echo depends least on the weather.
# Texture is judged at one level and without peaks, or heavy storms would be stranger than noise.
STANDARD_RATE, STANDARD_PEAK = 0.5, 5.0


class NoveltyDetector(nn.Module):
    """Knows the range of the training windows' levels, and keeps a bank of their rainy patches.

    A level is the mean logarithm of three quantiles of the newest frame's echo. `levels` holds the
    middle of their range and half its width. Detectors of format 3 and older have none, and
    judge the patches of two frames as they are.
    """

    centre: Tensor
    whitening: Tensor
    bank: Tensor
    limit: Tensor
    levels: Tensor | None

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = 2 * channels + 4
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("whitening", torch.zeros(size, min(size, DIMENSIONS)))
        self.register_buffer("bank", torch.zeros(BANK_PATCHES, min(size, DIMENSIONS)))
        self.register_buffer("limit", torch.zeros(()))
        self.register_buffer("levels", None)

    def _load_from_state_dict(self, stored: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.levels = self.limit.new_zeros(2) if f"{prefix}levels" in stored else None
        super()._load_from_state_dict(stored, prefix, *rest)

    def score(self, encoder: Encoder, frames: np.ndarray) -> float:
        """Above 1 is a level or a texture that is rare in real radar; NaN if nothing was fitted."""
        if not self.limit:
            return math.nan
        if self.levels is None:
            return float(self._distance(self._describe(encoder, frames)) / self.limit)
        (standard, level), (middle, reach) = _standardise(frames), self.levels.tolist()
        texture = float(self._distance(self._describe(encoder, standard)) / self.limit)
        return texture if level is None else max(texture, abs(level - middle) / reach)

    def fit(self, encoder: Encoder, groups: Sequence[Iterable[np.ndarray]]) -> None:
        """From groups of windows (time, y, x). Each is held against the others to set the limit."""
        described: list[list[Tensor]] = [[] for _ in groups]
        levels = []
        for group, vectors in zip(groups, described, strict=True):
            for standard, level in map(_standardise, group):
                vectors.append(self._describe(encoder, standard))
                levels += [] if level is None else [level]
        patches = torch.cat([each for group in described for each in group])
        if len(patches) < 2 * NEIGHBOURS:
            return
        self.levels = self.limit.new_tensor(_usual_range(levels))
        self.centre.copy_(patches.mean(0))
        variances, axes = torch.linalg.eigh(patches.T.cov().cpu())  # MPS has no eigh.
        kept = slice(-self.bank.shape[1], None)
        self.whitening.copy_(axes[:, kept] * (variances[kept] + NOISE_VARIANCE).rsqrt())
        distances: list[Tensor] = []
        for held_out in described:
            others = [each for group in described if group is not held_out for each in group]
            if len(torch.cat(others)):
                self._fill_bank(torch.cat(others))
                distances += map(self._distance, held_out)
        self._fill_bank(patches)
        limit = torch.stack(distances).cpu().quantile(LIMIT_QUANTILE)  # It needs float64.
        self.limit.copy_(limit.clamp_min(LEAST_LIMIT))

    def _fill_bank(self, patches: Tensor) -> None:
        chosen = torch.linspace(0, len(patches) - 1, BANK_PATCHES).long()
        self.bank.copy_((patches[chosen] - self.centre) @ self.whitening)

    def _distance(self, patches: Tensor) -> Tensor:
        if not len(patches):
            return patches.new_zeros(())
        places = ((patches - self.centre) @ self.whitening).split(BANK_PATCHES)
        found = (torch.cdist(part, self.bank).topk(NEIGHBOURS, largest=False) for part in places)
        nearest = torch.cat([each.values.mean(1) for each in found]).sort().values
        odd = max(int(ODD_SHARE * len(nearest)), ODD_PATCHES)
        return nearest[max(len(nearest) - 1 - odd, 0)]

    @torch.no_grad()
    def _describe(self, encoder: Encoder, frames: np.ndarray) -> Tensor:
        """A vector for each rainy patch of the newest two frames with data."""
        newest = [age for age, frame in enumerate(frames) if not np.isnan(frame).all()][-2:]
        vectors = [self.centre.new_empty(0, len(self.centre))]
        for top, left in product(*(range(0, size, PIECE_PIXELS) for size in frames.shape[1:])):
            piece = frames[newest, top : top + PIECE_PIXELS, left : left + PIECE_PIXELS]
            if (piece[-1:] >= WET_RATE).any():
                vectors.append(_patches(encoder, torch.from_numpy(piece).to(self.centre.device)))
        return torch.cat(vectors)


def _standardise(frames: np.ndarray) -> tuple[np.ndarray, float | None]:
    """The newest frame (1, y, x) at the standard level, and its own level if it has enough rain."""
    newest, level = frames[-1:], None
    if np.count_nonzero(newest >= WET_RATE) >= LEAST_WET_PIXELS:
        echoes = newest[newest > ECHO_RATE]
        quantiles = np.quantile(echoes, LEVEL_QUANTILES)
        level = float(np.log(quantiles).mean())
        newest = newest * (STANDARD_RATE / math.exp(level))
    return np.minimum(newest, STANDARD_PEAK), level


def _usual_range(levels: list[float]) -> tuple[float, float]:
    """Its middle and half its width. Without any level to go by, every level is usual."""
    if not levels:
        return 0.0, math.inf
    low, high = np.quantile(levels, [(1 - LIMIT_QUANTILE) / 2, (1 + LIMIT_QUANTILE) / 2]).tolist()
    return (low + high) / 2, max((high - low) / 2, math.log(LEAST_LEVEL_FACTOR))


def _patches(encoder: Encoder, rates: Tensor) -> Tensor:
    rates = F.pad(rates, (0, -rates.shape[2] % PATCH_PIXELS, 0, -rates.shape[1] % PATCH_PIXELS))
    rows = rates.shape[1] // PATCH_PIXELS
    dry = encoder(rates.new_zeros(1, PATCH_PIXELS, PATCH_PIXELS)).mean((1, 2), keepdim=True)
    features = encoder(rates) - dry
    sizes = torch.cat([features[-1], features[-1] - features[0]], dim=-1).abs().permute(2, 0, 1)
    wet, log_rain = (rates[-1:] >= WET_RATE).float(), to_log_rain(rates[-1:])
    edges = F.pad(wet.diff(dim=1)[:, :, 1:].abs() + wet.diff(dim=2)[:, 1:].abs(), (0, 1, 0, 1))
    plain = F.avg_pool2d(torch.cat([wet, edges, log_rain]), PATCH_PIXELS)
    parts = [
        F.avg_pool2d(sizes, len(sizes[0]) // rows),
        plain,
        F.max_pool2d(log_rain, PATCH_PIXELS),
    ]
    return (torch.cat(parts)[:, plain[0] >= LEAST_WET_SHARE].T + 0.01).log()

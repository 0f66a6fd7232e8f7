"""The Frechet video distance, over a feature network that the user supplies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from prediff.errors import InputError


class FrechetVideoDistance(Metric):
    """How unlike the observed sequences the members are, as a whole. Lower is better.

    A network turns each sequence into features, and `frechet_distance` compares the two sets
    (Unterthiner et al. 2018). It says nothing of whether a forecast fits its own observation.
    Values are comparable only for one network and equally many sequences.

    Args:
        network: Takes float32 sequences (batch, lead, y, x) on the CPU, in the units of the data
            and 0 where unobserved, and returns (batch, feature). Put a module in eval mode first.
        options: Those of `torchmetrics.Metric`.

    Example:
        metric = FrechetVideoDistance(lambda videos: videos.mean((2, 3)))
        metric.update(forecasts, observed)  # (batch, member, lead, y, x), (batch, lead, y, x)
        metric.compute()
    """

    full_state_update, higher_is_better = False, False
    forecast: list[Tensor]
    observed: list[Tensor]

    def __init__(self, network: Callable[[Tensor], Any], **options: Any) -> None:
        super().__init__(**options)
        if not callable(network):
            raise InputError(f"the feature network must be callable, not {type(network).__name__}")
        self.network = network
        self.add_state("forecast", [], "cat")
        self.add_state("observed", [], "cat")

    def update(self, forecast: Any, observed: Any) -> None:
        """Add a forecast (..., member, lead, y, x) and what was observed (..., lead, y, x)."""
        members, truth = (
            (each if isinstance(each, Tensor) else torch.tensor(np.asarray(each))).float().cpu()
            for each in (forecast, observed)
        )
        if truth.ndim < 3 or members.shape[:-4] + members.shape[-3:] != truth.shape:
            raise InputError(
                f"a forecast shaped {tuple(members.shape)} does not fit observations shaped "
                f"{tuple(truth.shape)}"
            )
        members = members.reshape(*truth.shape[:-3], -1, *truth.shape[-3:])
        seen = truth.isfinite() & members.isfinite().all(-4)
        self.forecast.append(self._features(members.where(seen.unsqueeze(-4), 0)))
        self.observed.append(self._features(truth.where(seen, 0)))

    def compute(self) -> float:
        """The distance; NaN until there are two observed sequences."""
        return self.distance()

    def distance(self) -> float:
        """The same for this process's sequences alone."""
        if not len(self.forecast):
            return float("nan")
        return frechet_distance(dim_zero_cat(self.forecast), dim_zero_cat(self.observed))

    @torch.no_grad()
    def _features(self, videos: Tensor) -> Tensor:
        videos = videos.reshape(-1, *videos.shape[-3:])
        features = torch.as_tensor(self.network(videos))
        width = self.forecast[0].shape[1:] if self.forecast else features.shape[-1:]
        if features.shape != (len(videos), *width):
            raise InputError(
                f"the feature network gave {tuple(features.shape)} for sequences shaped "
                f"{tuple(videos.shape)}; it must give (batch, feature), of one width"
            )
        return features.to(self.device, torch.float32)


def frechet_distance(one: Any, other: Any) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)), for the means and covariances of two samples.

    Args:
        one, other: Features (sample, feature). The result is NaN if either has under two samples.

    Example:
        `frechet_distance([[0], [2]], [[3], [5]])` is 9.
    """
    samples = [torch.as_tensor(each).cpu().double() for each in (one, other)]
    if min(map(len, samples)) < 2 or not all(each.isfinite().all() for each in samples):
        return float("nan")
    # With C = R'R, the trace of the root is the nuclear norm of R1 R2'. Unlike a matrix root,
    # that stays exact when there are fewer samples than features.
    first, second = (
        torch.linalg.qr(each - each.mean(0), mode="r").R / (len(each) - 1) ** 0.5
        for each in samples
    )
    means = (samples[0].mean(0) - samples[1].mean(0)).square().sum()
    shared = torch.linalg.matrix_norm(first @ second.T, "nuc")
    return max(float(means + first.square().sum() + second.square().sum() - 2 * shared), 0.0)

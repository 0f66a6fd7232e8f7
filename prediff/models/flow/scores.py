"""Scores of two members against what happened, by which samples are trained.

Pixels alone would leave the fields free to be noise, so areas, peaks and texture are scored too.
Members are log rain (2, batch, lead, y, x). The truth is (batch, lead, y, x) in mm/h, and NaN
where it was not observed. Terms come with their weights.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from prediff.nn.functional import block_means, weighted_mean
from prediff_autoencoder import from_log_rain, to_log_rain

# The fair CRPS of two members does not penalise one extreme member, so the scores of areas and
# peaks weight the spread slightly below 1.
AREA_FAIRNESS = 0.99
MEAN_OF_MEMBERS = 20
# Rain in this range of mm/h is rare, and lies in crops that count little. So it is scored apart.
HEAVY_RATES = (70, 128)


def pair_crps(pair: Tensor, truth: Tensor, fairness: float) -> Tensor:
    """The CRPS of two members, which is unbiased at `fairness` 1.

    Below 1 it trims the tails, which guards against wild members but makes the rain too light.
    """
    one, other = pair.unbind()
    return 0.5 * ((one - truth).abs() + (other - truth).abs()).sub(
        (one - other).abs(), alpha=fairness
    )


def summed(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    return terms | {"loss": torch.stack(list(terms.values())).sum()}


def amount_scores(
    pair: Tensor, truth: Tensor, weights: Tensor, stride: int, fairness: float
) -> dict[str, Tensor]:
    """How much it rains, in images of every `stride`-th pixel. `weights` are (batch, lead)."""
    seen, weight = truth.isfinite().float(), weights[..., None, None]
    # Not capped, so that peaks above the cap are still pulled down.
    log_rain, true_log_rain, truth = pair.relu() * seen, to_log_rain(truth), truth.nan_to_num(0.0)
    rates = from_log_rain(log_rain)
    observed = seen.mean().clamp_min(1e-6)

    def score(both: list[Tensor], weight: Tensor | float, share: float = 1) -> Tensor:
        members, true = both
        return (weight * pair_crps(members, true, share * fairness)).mean() / observed

    fine = [block_means(each, 8 // stride) for each in (rates, truth)]
    wide = [block_means(each, 4) for each in fine]
    widest = [block_means(each, 4) for each in wide]
    totals = [(weight * each).mean(-3) for each in wide]
    logs = [block_means(each, 16 // stride) for each in (log_rain, true_log_rain)]
    peaks = [_block_maxima(each, 16 // stride) for each in (rates, truth)]
    # The CRPS hardly feels the rare heavy rain that holds much of the mean. The squared error of
    # the ensemble mean does. Counting the ensemble's finite size, it also restrains wild members.
    errors = weight * (widest[0] - widest[1])
    squared = errors[0] * errors[1] + (errors[0] - errors[1]).square() / (2 * MEAN_OF_MEMBERS)
    return {
        "rate": 3.5 * score([rates, truth], weight),
        "log": 2.5 * score([log_rain, true_log_rain], 1),
        "area": 0.5 * score(fine, weight) + 0.5 * score(wide, weight) + 0.5 * score(widest, weight),
        "total": score(totals, 1, AREA_FAIRNESS),
        "change": 0.5 * score([each.diff(dim=-3) for each in logs], 1),
        "peak": 0.2 * score(peaks, weight, AREA_FAIRNESS),
        "heavy": 3 * score([each.clamp(*HEAVY_RATES) for each in (rates, truth)], 1),
        "mean": 0.3 * squared.mean() / observed,
    }


def texture_scores(pair: Tensor, truth: Tensor, fairness: float) -> dict[str, Tensor]:
    """How the rain looks, in images that hold every pixel."""
    seen = truth.isfinite().float()
    log_rain, true_log_rain = pair.relu() * seen, to_log_rain(truth)
    return {
        "texture": difference_score(log_rain, true_log_rain, seen, (-2, -1), fairness),
        "roughness": 1.5 * roughness_score(pair, truth, 1, fairness),
    }


def difference_score(
    pair: Tensor, truth: Tensor, seen: Tensor, axes: tuple[int, ...], fairness: float
) -> Tensor:
    """The CRPS of the differences between neighbours that were both seen, summed over axes."""
    each = []
    for axis in axes:
        length = seen.shape[axis] - 1
        both = seen.narrow(axis, 0, length) * seen.narrow(axis, 1, length)
        crps = pair_crps(pair.diff(dim=axis), truth.diff(dim=axis), fairness)
        each.append(weighted_mean(crps, both))
    return torch.stack(each).sum()


def roughness_score(pair: Tensor, truth: Tensor, stride: int, fairness: float) -> Tensor:
    """The CRPS of how much each area of 32 pixels varies, in blocks of 2, 4 and 8: its spectrum."""
    fields, each = [pair.relu() * truth.isfinite(), to_log_rain(truth)], []
    for size in (16, 8, 4)[stride - 1 :]:
        coarse = [block_means(field, 2) for field in fields]
        variation = (
            block_means(
                (
                    field
                    - F.interpolate(mean.reshape(-1, 1, *mean.shape[-2:]), None, 2).view_as(field)
                ).abs(),
                2 * size,
            )
            for field, mean in zip(fields, coarse, strict=True)
        )
        each.append(3 * pair_crps(next(variation), next(variation), fairness).mean())
        fields = coarse
    return torch.stack(each).mean()


def _block_maxima(fields: Tensor, size: int) -> Tensor:
    return F.max_pool2d(fields.flatten(0, -3), size).unflatten(0, fields.shape[:-2])

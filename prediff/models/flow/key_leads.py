"""The leads at which a model's networks run, when the others can be interpolated between them."""

import numpy as np
import torch
from torch import Tensor

LONGEST_GAP_MINUTES = 16
GAP_SHARE = 0.5  # of the lead so far, since early leads change fastest


def spaced_leads(leads: int, step_minutes: float) -> list[int]:
    """Indices of some leads, with the first and the last.

    Example:
        >>> spaced_leads(12, 5.0)
        [0, 1, 2, 3, 5, 8, 11]
    """
    steps = [1]
    while steps[-1] < leads:
        gap = min(GAP_SHARE * steps[-1], LONGEST_GAP_MINUTES / step_minutes)
        steps.append(min(steps[-1] + max(int(gap), 1), leads))
    return [step - 1 for step in steps]


def to_all_leads(fields: Tensor, keys: list[int]) -> Tensor:
    """Fields (batch, key lead, ...) interpolated linearly to every lead up to the last key."""
    if len(keys) > keys[-1]:
        return fields
    shares = [np.interp(range(keys[-1] + 1), keys, one) for one in np.eye(len(keys))]
    with torch.autocast(fields.device.type, enabled=False):
        mixed = fields.new_tensor(np.transpose(shares)) @ fields.flatten(2)
    return mixed.unflatten(2, fields.shape[2:])

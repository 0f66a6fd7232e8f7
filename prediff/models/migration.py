"""Opens the weights of older formats."""

from torch import Tensor


def from_version_1(stored: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """Version 1 had no input for the surroundings and no novelty detector.

    With zeros in their place a model forecasts as it did, and gives no novelty score.
    """
    added = (
        name for name in wanted if "surroundings_input." in name or name.startswith("novelty.")
    )
    return {name: wanted[name].new_zeros(wanted[name].shape) for name in added} | stored

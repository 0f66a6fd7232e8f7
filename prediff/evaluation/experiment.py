"""How a protocol that is not about rain joins the evaluator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from prediff.evaluation.request import Candidate

if TYPE_CHECKING:
    from prediff.evaluation.task import Case

Sums = dict[str, np.ndarray]
# Each is `function(paths, split, reading) -> Task`, and is imported only when it is asked for.
EXPERIMENTS = {
    "enso": "prediff.experiments.enso.protocol:enso_task",
    "nbody": "prediff.experiments.nbody.protocol:nbody_task",
}


@dataclass(frozen=True)
class Experiment:
    """A task's own models and scores, in place of those of rain.

    Attributes:
        candidate: Loads a model by its name or folder, onto a device.
        default_models: Those that are scored if none is named.
        statistics: Sums, which add over windows, from a window and its members (member, lead,
            y, x). The names members, seconds and checksum are taken.
        finish: The scores of any sums. Leading axes of the sums are kept.
        columns: The key, heading and perfect value of each score in the tables. The first ranks.
    """

    candidate: Callable[[Any, str], Candidate]
    default_models: tuple[str, ...]
    statistics: Callable[[Case, np.ndarray], Sums]
    finish: Callable[[Sums], Sums]
    columns: tuple[tuple[str, str, float], ...]

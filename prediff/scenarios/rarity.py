"""How likely a request is under the model, and whether the model can imagine it at all."""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from prediff.errors import UnmetRequest
from prediff.progress import progress_bar
from prediff.scenarios.requests import Request
from prediff_guidance import RareEvents, Tail
from prediff_guidance.constraint import LEAST_CHANCE
from prediff_guidance.rare import FIRST_LINE

COMMON_SHARE = 0.25  # What this share of unguided members reach is counted, and not sought.
COUNTED_MEMBERS = 100


@dataclass(frozen=True)
class Rarity:
    """One request's measure over the unguided members.

    Attributes:
        request: What is measured.
        events: The model's rare members for that measure.
        reference: Its values in a plain ensemble.
    """

    request: Request
    events: RareEvents
    reference: np.ndarray

    @progress_bar("estimating the probability")
    def tail(self, level: float) -> Tail:
        """A weighted sample for the probability of being at least as extreme as `level`."""
        events = self._towards(level)
        if self._share_beyond(level) < COMMON_SHARE:
            return events.tail(level=level)
        more = range(FIRST_LINE, FIRST_LINE + COUNTED_MEMBERS - len(self.reference))
        values = events.model.values([events.measure], more)[:, 0]
        return Tail.counted(np.append(self.reference, values), events.sign)

    def check(self, level: float) -> None:
        """Refuse a level that is less likely than `LEAST_CHANCE`.

        The limit does not depend on the level, so a request for the value named is accepted.
        """
        events = self._towards(level)
        if self._share_beyond(level) or events.reaches(level):
            return
        limit = events.tail(chance=LEAST_CHANCE).level(LEAST_CHANCE)
        if events.sign * level > events.sign * limit:
            request, inwards = self.request, ROUND_FLOOR if events.sign > 0 else ROUND_CEILING
            named = float(Context(3, inwards).create_decimal(limit)) if math.isfinite(limit) else 0
            raise UnmetRequest(
                f"the scenario cannot be met: the {request} is to be {request.amount(level)}, "
                f"which has a probability under {LEAST_CHANCE:g} in this model. The nearest value "
                f"that is still plausible is {request.amount(named)}; unguided members average "
                f"{request.amount(self.reference.mean())}"
            )

    def _towards(self, level: float) -> RareEvents:
        """A bound has its own side. A target is extreme on the side of the median where it lies."""
        side = 1 if level > np.median(self.reference) else -1
        sign = {"at least": 1, "at most": -1}.get(self.request.relation, side)
        return replace(self.events, sign=sign)

    def _share_beyond(self, level: float) -> float:
        sign = self._towards(level).sign
        return float(np.mean(sign * self.reference >= sign * level))

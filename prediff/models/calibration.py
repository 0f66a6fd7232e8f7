"""A correction of members, from which probabilities and intervals are then counted as ever."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor


@dataclass(frozen=True)
class Calibration:
    """`spread` scales the noise. `gain` and `contrast` bend log rain L to L + gain min(L, 1) +
    contrast L at the end of each hour, and less before it. Dry pixels stay dry.
    """

    spread: Annotated[float, Field(gt=0, le=3)] = 1.0
    gain: Annotated[float, Field(ge=-0.6, le=1)] = 0.0
    contrast: Annotated[float, Field(ge=-0.3, le=0.5)] = 0.0

    def __str__(self) -> str:
        return f"spread {self.spread:g}, gain {self.gain:g}, contrast {self.contrast:g}"

    def apply(self, log_rain: Tensor, hour_share: float | Tensor) -> Tensor:
        if not (self.gain or self.contrast):
            return log_rain
        change = self.gain * log_rain.clamp_max(1) + self.contrast * log_rain
        return log_rain + hour_share * change

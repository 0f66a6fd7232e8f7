"""Forecasters by name."""

import re
from pathlib import Path
from typing import Any

from prediff.errors import InputError
from prediff.nowcast.baselines import Extrapolation, Persistence
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.steps import Steps

BASELINES = {baseline.name: baseline for baseline in (Persistence, Extrapolation, Steps)}
_DROPOUT = re.compile(r"(?P<model>.+)@dropout(?:=(?P<draws>\d{1,9}))?")


def load_forecaster(name: str | Path, **options: Any) -> Forecaster:
    """A baseline, or else a trained model with the options of `Nowcaster.from_pretrained`.

    Args:
        name: "persistence", "extrapolation", "steps", "default", a folder or a Hugging Face id.
            "A+B+C" is a deep ensemble, and "A@dropout" or "A@dropout=8" is Monte Carlo dropout.

    Example:
        >>> load_forecaster("persistence").most_members
        1
    """
    if isinstance(name, str) and name in BASELINES:
        return BASELINES[name]()
    from prediff.nowcast.committee import Committee  # The baselines do without torch.
    from prediff.nowcast.nowcaster import Nowcaster

    if isinstance(name, str) and not Path(name).is_dir():
        if match := _DROPOUT.fullmatch(name):
            draws = int(match["draws"]) if match["draws"] else None
            return Committee.of_dropout(Nowcaster.from_pretrained(match["model"], **options), draws)
        if "+" in name:
            parts = [part.strip() for part in name.split("+")]
            if not all(parts) or BASELINES.keys() & parts:
                raise InputError(f"{name}: a deep ensemble joins trained models, as in A+B")
            return Committee([Nowcaster.from_pretrained(part, **options) for part in parts])
    return Nowcaster.from_pretrained(name, **options)

"""What passes between the evaluator and whatever it scores. It loads no model and no torch."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from prediff.errors import InputError


class InvalidForecast(InputError):
    """A candidate's answer is absent or cannot be scored."""


@dataclass(frozen=True)
class Request:
    """All that a candidate is told. The truth is not in it."""

    window_id: str
    context: xr.DataArray
    leads: int
    members: int
    seed: int


@dataclass(frozen=True)
class Candidate:
    """Anything that answers requests.

    Attributes:
        name: Its name in the results.
        predict: Gives ([member,] lead, y, x) in the context's units and orientation.
        about: Goes into the results, and must change whenever the forecasts would.
        timed: Whether the time that `predict` takes is that of a forecast.
        most_members: The members that it has, if it cannot make more.
        training_dates: The ISO dates of its training data.
        unguided: For a guided candidate, what answers where the guidance cannot be met.
    """

    name: str
    predict: Callable[[Request], Any]
    about: dict[str, Any]
    timed: bool = True
    most_members: int | None = None
    training_dates: frozenset[str] = frozenset()
    unguided: Candidate | None = None


def asking(function: Any, name: str) -> Callable[[Request], Any]:
    """Put requests to a user's `function(context, leads, members, seed)`."""
    try:
        inspect.signature(function).bind(None, leads=1, members=1, seed=0)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name}: must be a function of (context, leads, members, seed); {error}"
        ) from error
    return lambda r: function(r.context, leads=r.leads, members=r.members, seed=r.seed)


def as_array(answer: Any, name: str) -> np.ndarray:
    """A candidate's answer as float32. Masked values become NaN, and labelled axes are ordered."""
    if isinstance(answer, xr.Dataset) and "precip_intensity" in answer:
        answer = answer["precip_intensity"]
    if isinstance(answer, xr.DataArray) and {"time", "y", "x"} <= set(answer.dims):
        answer = answer.transpose(..., "time", "y", "x")
    if hasattr(answer, "detach"):
        answer = answer.detach().float().cpu().numpy()
    try:
        if np.ma.isMaskedArray(answer):
            return np.ma.filled(answer.astype(np.float32), np.nan)
        return np.asarray(answer, np.float32)
    except (TypeError, ValueError) as error:
        raise InvalidForecast(
            f"{name}: gave a {type(answer).__name__}, not an array of numbers"
        ) from error


def import_named(name: str) -> Any:
    """The object that `module:name` or `path/file.py:name` names."""
    home, _, attribute = name.rpartition(":")
    try:
        if not home.endswith(".py"):
            return pkgutil.resolve_name(name)
        if not Path(home).is_file():
            raise InputError(f"{home}: no such file")
        spec: Any = spec_from_file_location(f"prediff_user_{Path(home).stem}", home)
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, attribute)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"{name}: cannot be imported ({error})") from error

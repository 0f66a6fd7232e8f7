"""Forecasters, guided forecasters and users' functions as candidates."""

import hashlib
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from prediff.data.sevir.archive import CREDIT
from prediff.errors import InputError
from prediff.evaluation.experiment import Experiment
from prediff.evaluation.request import Candidate, Request, asking, import_named
from prediff.evaluation.sevir import VIL
from prediff.evaluation.task import Quantity, Task
from prediff.io.times import MINUTE
from prediff.models.base import Model
from prediff.models.diffusion import DiffusionModel
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.nowcaster import Nowcaster, gradient_of
from prediff.nowcast.reading import read_input
from prediff.nowcast.registry import load_forecaster
from prediff_guidance import Constraint

DEFAULT_MODELS = ("default", "extrapolation", "persistence")
FUNCTION_NAME = re.compile(r"([\w.]+|.+\.py):[\w.]+")


@dataclass(frozen=True)
class Guidance:
    """The arguments of `Nowcaster.forecast` that make a scenario."""

    constraints: Sequence[Constraint]
    method: Any = None
    gradient: str = "denoiser"

    def __post_init__(self) -> None:
        if not self.constraints or not all(isinstance(c, Constraint) for c in self.constraints):
            raise InputError(
                "guidance must be constraints, such as MeanIntensity(sigma=1), "
                f"not {self.constraints!r}"
            )

    @classmethod
    def of(
        cls, constraints: Sequence[Constraint] | None, method: Any, gradient: str
    ) -> Self | None:
        """None without constraints."""
        if constraints is not None:
            return cls(constraints, method, gradient)
        if method is not None or gradient != "denoiser":
            raise InputError("a guidance method or gradient needs a target, such as --sigma 0")
        return None


def default_models(task: Task) -> tuple[str, ...]:
    """The models that are scored if none is named."""
    return task.experiment.default_models if task.experiment else DEFAULT_MODELS


def load_candidates(
    models: Any,
    quantity: Quantity,
    guidance: Guidance | None = None,
    experiment: Experiment | None = None,
    **options: Any,
) -> list[Candidate]:
    """The candidates for `models`, which `prediff.evaluate` describes.

    With `guidance`, each diffusion model enters twice: as it is, and guided. `options` are those
    of `Nowcaster.from_pretrained`, for the models that are not loaded yet.
    """
    if isinstance(models, Mapping):
        labels, given = list(map(str, models)), list(models.values())
    else:
        given = list(models) if isinstance(models, list | tuple) else [models]
        labels = [""] * len(given)
    loaded = [_load(model, options, experiment) for model in given]
    entered = [_candidate(*pair, quantity) for pair in zip(loaded, given, strict=True)]
    names = [label or each.name for label, each in zip(labels, entered, strict=True)]
    entered = [
        # Folders such as a/model and b/model are told apart by their paths.
        replace(each, name=str(model) if names.count(name) > 1 and _is_name(model) else name)
        for each, name, model in zip(entered, names, given, strict=True)
    ]
    sampled = any(
        "sampler" in each.about and model is not named
        for each, model, named in zip(entered, loaded, given, strict=True)
    )
    if (options.get("sampler") or options.get("sampling_steps")) and not sampled:
        raise InputError("a sampler needs a trained model that is given by its name or folder")
    if guidance is None:
        return entered
    guided = [
        _guided(model, each, quantity, guidance)
        for model, each in zip(loaded, entered, strict=True)
        if isinstance(model, Nowcaster) and isinstance(model.model, DiffusionModel)
    ]
    if not guided:
        raise InputError(f"none of {', '.join(names)} can be guided; that takes a diffusion model")
    return entered + guided


def from_forecaster(forecaster: Forecaster, quantity: Quantity) -> Candidate:
    """A model or baseline of rain, run on frames of any quantity."""

    def predict(request: Request) -> np.ndarray:
        rain = request.context.copy(data=quantity.to_rain(request.context.values))
        rain.encoding["source"] = request.window_id
        inputs = read_input(rain, forecaster.context_frames, units="mm/h")
        members = forecaster.whole_members(inputs, request.members, request.leads, request.seed)
        return quantity.from_rain(members)

    about, sources = forecaster.provenance(), forecaster.trained_on
    if quantity is VIL and sources is not None and CREDIT["source"] not in sources:
        about["note"] = "not trained on SEVIR"
    return Candidate(
        forecaster.name,
        predict,
        about,
        most_members=forecaster.most_members,
        training_dates=frozenset(forecaster.training_dates),
    )


def _is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _load(model: Any, options: dict[str, Any], experiment: Experiment | None) -> Any:
    if isinstance(model, str) and FUNCTION_NAME.fullmatch(model) and not Path(model).is_dir():
        return import_named(model)
    if experiment and (_is_name(model) or isinstance(model, Model | Forecaster)):
        return experiment.candidate(model, options.get("device", "auto"))
    if _is_name(model):
        return load_forecaster(model, **options)
    return Nowcaster(model, **options) if isinstance(model, Model) else model


def _candidate(model: Any, given: Any, quantity: Quantity) -> Candidate:
    if isinstance(model, Candidate):
        return model
    if isinstance(model, Forecaster):
        return from_forecaster(model, quantity)
    if not callable(model):
        raise InputError(
            "a model must be a name, a folder, a loaded model or a function, "
            f"not {type(model).__name__}"
        )
    name = given if _is_name(given) else getattr(model, "__name__", type(model).__name__)
    about = {"model": name}
    with suppress(TypeError, OSError):  # A function typed at a prompt has no file.
        home = inspect.unwrap(getattr(model, "func", model))
        source = Path(inspect.getfile(home if inspect.isroutine(home) else type(home)))
        about["model_checksum"] = hashlib.sha256(source.read_bytes()).hexdigest()
    return Candidate(name, asking(model, name), about)


def _guided(
    model: Nowcaster, unguided: Candidate, quantity: Quantity, guidance: Guidance
) -> Candidate:
    units, variable = ("vil", "vil") if quantity is VIL else ("mm/h", "precip_intensity")

    def predict(request: Request) -> xr.DataArray:
        context = request.context
        context.encoding["source"] = request.window_id
        step = np.diff(context["time"].values)[-1] / MINUTE
        return model.forecast(
            *(context, request.members, float(request.leads * step), request.seed),
            guidance=guidance.constraints,
            method=guidance.method,
            gradient=guidance.gradient,
            probability=False,
            units=units,
        )[variable]

    about = {
        "guidance": "; ".join(map(str, guidance.constraints)),
        "guidance_method": getattr(guidance.method, "__name__", str(guidance.method or "auto")),
        "guidance_gradient": gradient_of(guidance.method, guidance.gradient),
    }
    return replace(
        unguided,
        name=f"{unguided.name} guided",
        predict=predict,
        about=unguided.about | about,
        unguided=unguided,
    )

"""From a radar archive to a model folder, by the recipe of the config's kind of model."""

from dataclasses import fields, replace
from pathlib import Path

import torch

from prediff.errors import InputError
from prediff.hardware import keep_freed_memory
from prediff.io.readers.files import Paths
from prediff.models.base import Model, ModelConfig
from prediff.models.folder import CONFIG_FILE, load_model, save_model
from prediff.models.registry import model_family
from prediff.models.stages import Recipe
from prediff.training.run import Run


def train(
    config: Recipe,
    data: Paths,
    folder: str | Path,
    *,
    base: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
) -> None:
    """Train a model on the radar files in `data` and save it in `folder`.

    With `base`, fine-tune that model: its shape and autoencoder are kept.
    """
    folder = Path(folder)
    checkpoints = folder / "checkpoints"
    if not resume and ((folder / CONFIG_FILE).exists() or any(checkpoints.glob("*.safetensors"))):
        raise InputError(f"{folder}: holds a model or a run; add --resume or choose another folder")
    if resume and (folder / CONFIG_FILE).exists() and not checkpoints.exists():
        raise InputError(f"{folder}: holds a model but no checkpoints; fine-tune it with --from")
    keep_freed_memory()
    torch.manual_seed(config.seed)
    model = model_family(config.kind)(config.model) if base is None else _continued(base, config)
    config, model.calibration = replace(config, model=model.config), config.calibration
    run = Run(config, model, data, folder, device, fine_tuning=base is not None)
    run.fit_stages()
    if run.accelerator.is_main_process:
        run.fit_novelty()
        save_model(model, folder, run.record() | {"base": base})
    run.accelerator.wait_for_everyone()


def _continued(base: str | Path, config: Recipe) -> Model:
    """The base's weights, with any of the settings without weights that the config turns on."""
    start = load_model(base)[0]
    if type(start) is not model_family(config.kind):
        raise InputError(
            f"{base}: is of the kind {start.kind}, but the config is for {config.kind}"
        )
    settings = {
        each.name: value
        for each in fields(ModelConfig)
        if (value := getattr(config.model, each.name))
    }
    model = type(start)(replace(start.config, **settings))  # type: ignore[call-arg]
    model.load_state_dict(start.state_dict())
    return model

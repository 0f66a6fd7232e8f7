"""From a radar archive to a model folder, by the recipe of the config's kind of model."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator, DistributedDataParallelKwargs

from prediff.errors import InputError
from prediff.hardware import choose_device, keep_freed_memory, seeded
from prediff.io.readers.files import Paths
from prediff.models.base import Model, ModelConfig
from prediff.models.folder import CONFIG_FILE, load_model, save_model
from prediff.models.registry import model_family
from prediff.models.stages import Recipe, Stage
from prediff.nn import unet
from prediff.training.checkpoint import Progress
from prediff.training.curves import write_curves
from prediff.training.data import describe_data, fit_novelty, open_windows
from prediff.training.loop import StageTrainer


def train(
    config: Recipe,
    data: Paths,
    folder: str | Path,
    *,
    base: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
    **reading: Any,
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
    accelerator = _accelerator(device)
    with seeded(config.seed, accelerator.device):
        if base is None:
            model, inherited = model_family(config.kind)(config.model), {}
        else:
            model, inherited = _continued(base, config)
        config, model.calibration = replace(config, model=model.config), config.calibration
        model.to(accelerator.device).eval().requires_grad_(False)
        if config.gradient_checkpointing:
            model.apply(_checkpoint_gradients)
        stages = _stages(model, config, fine_tuning=base is not None)
        windows = open_windows(config, data, model.geometry.context_frames, reading)
        record = describe_data(windows, inherited)
        shares = {stage.name: getattr(config, stage.name).share for stage in stages}
        done: dict[str, Progress] = {}
        for stage in stages:
            if base is None:
                stage.start()
            done[stage.name] = StageTrainer(
                stage,
                model,
                config,
                windows,
                accelerator,
                minutes=config.minutes * shares[stage.name] / sum(shares.values()),
                rate_factor=1 if base is None else config.fine_tune_rate,
            ).fit(
                checkpoints / f"{stage.name}.safetensors",
                lambda progress, name=stage.name: write_curves(done | {name: progress}, folder),
            )
        if accelerator.is_main_process:
            fit_novelty(model, windows, config)
            settings = {key: value for key, value in asdict(config).items() if key != "model"}
            last = {name: progress.history[-1] for name, progress in done.items()}
            save_model(model, folder, {"config": settings, **record, "stages": last, "base": base})
    accelerator.wait_for_everyone()


def _stages(model: Model, config: Recipe, fine_tuning: bool) -> list[Stage]:
    """The stages to run. Their crops are checked now, not hours into the run."""
    stages = [stage for stage in model.stages(config) if stage.fine_tuned or not fine_tuning]
    for stage in stages:
        multiple = stage.crop_multiple or model.geometry.patch
        if getattr(config, stage.name).crop_pixels % multiple:
            raise InputError(f"{stage.name}.crop_pixels must be a multiple of {multiple}")
    return stages


def _accelerator(device_name: str) -> Accelerator:
    device = choose_device(device_name)
    return Accelerator(
        mixed_precision="no",  # accelerate would fix it for the process, so the loop autocasts.
        cpu=device.type == "cpu",
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def _checkpoint_gradients(module: Any) -> None:
    if hasattr(module, "enable_gradient_checkpointing"):  # as diffusers' networks have
        module.enable_gradient_checkpointing()
    elif isinstance(module, unet.Stack):
        module.gradient_checkpointing = True


def _continued(base: str | Path, config: Recipe) -> tuple[Model, dict[str, Any]]:
    """The base, with any settings without weights that the config turns on, and its record."""
    start, manifest = load_model(base)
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
    return model, manifest.training

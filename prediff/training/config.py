"""Training configs: what may stand in the YAML file, and how it is found and read."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from prediff.data.windows import Augmentation
from prediff.errors import InputError
from prediff.hardware import Precision
from prediff.models.base import Kind, ModelConfig
from prediff.models.calibration import Calibration
from prediff.models.earthformer.model import EarthformerConfig
from prediff.models.flow.model import FlowConfig
from prediff.models.prediff.model import PreDiffConfig
from prediff.settings import parse_yaml, validate

Share = Annotated[float, Field(ge=0, le=1)]
_PACKAGE = Path(__file__).parents[1]
# The wheel holds the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())


@dataclass(frozen=True)
class DataConfig:
    protocol: Literal["radar", "sevir", "sevir-lr"] = "radar"
    validation_dates: tuple[date, ...] = ()
    validation_share: Share = 0.1
    units: str | None = None
    variable: str | None = None
    augmentation: Augmentation = "full"
    window_pixels: PositiveInt = 384
    pool_windows: PositiveInt = 128
    steps_per_window: PositiveFloat = 4
    validation_batches: PositiveInt = 16


@dataclass(frozen=True)
class Schedule:
    """A stage ends when it has used its `share` of the minutes, or after `steps` if sooner."""

    share: PositiveFloat
    learning_rate: PositiveFloat
    batch_frames: PositiveInt
    crop_pixels: PositiveInt
    steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.03


@dataclass(frozen=True)
class AutoencoderSchedule(Schedule):
    kl_weight: NonNegativeFloat = 1e-3


@dataclass(frozen=True)
class DistillationSchedule(Schedule):
    teacher_share: Share = 0.15
    teacher_weight: NonNegativeFloat = 0.15
    fairness: Share = 1.0


@dataclass(frozen=True)
class AdversarialSchedule(Schedule):
    weight: NonNegativeFloat = 0.5
    critic_width: PositiveInt = 64


@dataclass(frozen=True)
class TrainingConfig:
    """What every `kind` of model has. Each adds its own `model` and a schedule for each stage."""

    kind: Kind
    model: ModelConfig
    minutes: PositiveFloat = 60
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    checkpoint_minutes: NonNegativeFloat = 3
    fine_tune_rate: PositiveFloat = 0.2
    accumulation: PositiveInt = 1
    gradient_checkpointing: bool = False
    calibration: Calibration = Calibration()
    data: DataConfig = DataConfig()


@dataclass(frozen=True)
class FlowRecipe(TrainingConfig):
    kind: Kind = "flow"
    model: FlowConfig = FlowConfig()
    autoencoder: AutoencoderSchedule = AutoencoderSchedule(0.04, 4e-3, 32, 64, weight_decay=0)
    denoiser: Schedule = Schedule(0.33, 2e-3, 96, 128)
    distillation: DistillationSchedule = DistillationSchedule(0.61, 8e-4, 64, 128)
    alignment: Schedule = Schedule(0.02, 3e-3, 64, 128)


@dataclass(frozen=True)
class EarthformerRecipe(TrainingConfig):
    kind: Kind = "earthformer"
    model: EarthformerConfig = EarthformerConfig()
    earthformer: Schedule = Schedule(1, 2e-3, 64, 96)


@dataclass(frozen=True)
class PreDiffRecipe(TrainingConfig):
    kind: Kind = "prediff"
    model: PreDiffConfig = PreDiffConfig()
    autoencoder: AutoencoderSchedule = AutoencoderSchedule(
        0.05, 5e-5, 16, 128, weight_decay=0, kl_weight=1e-6
    )
    adversarial: AdversarialSchedule = AdversarialSchedule(0.15, 5e-5, 16, 128, weight_decay=0)
    denoiser: Schedule = Schedule(0.75, 3e-4, 48, 128)
    alignment: Schedule = Schedule(0.05, 5e-4, 96, 128)


DEFAULTS = {config.kind: config for config in (FlowRecipe(), EarthformerRecipe(), PreDiffRecipe())}


@dataclass(frozen=True)
class _Choice:
    kind: Kind


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> TrainingConfig:
    """Read a YAML file or a shipped config, then apply overrides such as "denoiser.steps=100"."""
    shipped = {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such config file; the shipped ones are {', '.join(shipped)}")
    values = parse_yaml(path.read_bytes(), path) or {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override}: expected KEY=VALUE, such as minutes=30")
        change = parse_yaml(text, override)
        for part in reversed(key.split(".")):
            change = {part: change}
        values = _merge(values, change)
    kind = values.get("kind", "flow") if isinstance(values, dict) else "flow"
    defaults = DEFAULTS[validate(_Choice, {"kind": kind}, name).kind]
    return validate(type(defaults), _merge(asdict(defaults), values), name)


def _merge(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merge(base.get(key), value) for key, value in change.items()}

"""The protocol of a model family: condition, sample and training stages."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from prediff.errors import InputError
from prediff.geometry.motion import LATTICE
from prediff.models.block import Block, Draw, Geometry
from prediff.models.calibration import Calibration
from prediff.models.novelty import NoveltyDetector
from prediff.nn.unet import Layer
from prediff_autoencoder import from_log_rain, to_log_rain

if TYPE_CHECKING:
    from prediff.models.stages import Recipe, Stage


@dataclass(frozen=True)
class ModelConfig:
    """The base of each family's config. Fine-tuning may change these, as they own no weights.

    Attributes:
        dropout: The share of hidden channels that training drops.
        motion_spread_kmh: The standard deviation of each member's own drift, east and north.
    """

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    motion_spread_kmh: Annotated[float, Field(ge=0, le=50)] = 0.0


class Model(nn.Module, ABC):
    """A family of models. Subclass it, and give `condition`, `sample` and `stages`.

    A subclass is built as `Family(config)`. Tiles, long leads, files, training and scoring then
    work for it as for the built-in families; see the architecture page for an example.

    Attributes:
        kind: Its name in configs and model folders; by default "module:Class".
        recipe: Its default training config, whose `model` is its default config.
        usage: The command that uses a trained model, with `{}` for its folder.
        samplers: The names of its ways to sample, the default first.
        deterministic: Whether all members would be the same, so that it makes one.
        networks: How many networks, drawn from its posterior, make the members in turn. With 1 a
            forecast has a map of aleatoric variance, and with more also one of epistemic variance.
        training_pixels: The pixels of all training frames. Training sets it before the first step.
        thread_safe: Whether a CPU may make several members side by side, on threads.
        gpu_batch_pixels: How many pixels, over all leads and members, a GPU takes at once.
        geometry: The frames that it reads and the sizes that it takes.
    """

    kind: ClassVar[str]
    recipe: ClassVar["Recipe"]  # noqa: UP037
    usage: ClassVar[str] = "prediff nowcast INPUT -o OUT.nc --model {}"
    samplers: Sequence[str] = ("mean",)
    deterministic = False
    thread_safe = False
    networks = 0
    training_pixels = 1
    gpu_batch_pixels = 2**26

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" not in vars(cls):
            cls.kind = f"{cls.__module__}:{cls.__qualname__}"

    def __init__(
        self, config: Any, geometry: Geometry | None = None, feature_channels: int = 1
    ) -> None:
        super().__init__()
        self.config, self.geometry = config, geometry or Geometry()
        self.calibration, self.novelty = Calibration(), NoveltyDetector(feature_channels)

    @abstractmethod
    def condition(self, pasts: np.ndarray, block: Block) -> Any:
        """Do the work that members share, and return whatever `sample` needs of it.

        Args:
            pasts: Frames (batch, time, y, x) of `block.source` in mm/h, NaN where unobserved. The
                batch is one for all members, or, after the first hour, one for each.
            block: Where and how far to forecast. `block.align(pasts)` gives a network's input.
        """

    @abstractmethod
    def sample(self, condition: Any, block: Block, draw: Draw) -> Tensor:
        """Rain (member, lead, y, x) in mm/h in `block.box`, as `self.to_rain` gives it."""

    @abstractmethod
    def stages(self, recipe: Any) -> "list[Stage]":  # noqa: UP037  For inspect.signature.
        """The stages of training, in order. Each has a schedule of its name in the recipe."""

    @classmethod
    def default_recipe(cls, values: dict[str, Any]) -> "Recipe":  # noqa: UP037
        """The recipe on top of which a config file's `values` are laid."""
        return cls.recipe

    def tuned_config(self, wanted: Any) -> Any:
        """Its config for fine-tuning, with the settings of `ModelConfig` that `wanted` turns on."""
        settings = {each.name: getattr(wanted, each.name) for each in fields(ModelConfig)}
        return replace(self.config, **{key: value for key, value in settings.items() if value})

    def start_from(self, trained: Self) -> None:
        """Take the weights of the model whose `tuned_config` this one was built from."""
        self.load_state_dict(trained.state_dict())

    def choose_sampler(self, sampler: Any = None, steps: int | None = None) -> Any:
        """Check a user's choice of sampler. The result reaches `sample` as `block.sampler`."""
        if steps is not None or sampler not in (None, *self.samplers):
            raise InputError(f"sampler must be {' or '.join(self.samplers)}, with no steps")
        return sampler or self.samplers[0]

    def features(self, rates: Tensor) -> Tensor:
        """What novelty is measured on: (frame, row, column, channel) of (frame, y, x) in mm/h."""
        return F.avg_pool2d(to_log_rain(rates), LATTICE)[..., None]

    def to_rain(
        self,
        log_rain: Tensor,
        block: Block,
        draw: Draw,
        limit: Callable[[Tensor], Tensor] = lambda log_rain: log_rain,
    ) -> Tensor:
        """Calibrated rain in the block's box, from log rain (member, lead, y, x) on its frame."""

        def finish(image: Tensor, lead: int) -> Tensor:
            return from_log_rain(self.calibration.apply(limit(image), (lead + 1) / block.leads))

        return block.to_grid(log_rain, finish, self.drifts(block, draw))

    def drifts(self, block: Block, draw: Draw) -> np.ndarray:
        """Each member's own motion (member, 2), as (y, x) pixels a step."""
        kmh = self.config.motion_spread_kmh * self.calibration.spread
        pixels = kmh * block.step_minutes / 60 / block.pixel_km
        generators = (np.random.default_rng([draw.seed, number]) for number in draw.members)
        return np.array([generator.normal(0, pixels, 2) for generator in generators])

    @property
    def device(self) -> torch.device:
        return self.novelty.limit.device

    def with_frozen_dropout(self, draw: int) -> Self:
        """One draw of Monte Carlo dropout, as a model of its own."""
        model, generator = copy.deepcopy(self), torch.Generator().manual_seed(draw)
        for layer in model.modules():
            if isinstance(layer, Layer):
                layer.freeze_dropout(generator)
        return model

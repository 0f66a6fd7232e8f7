"""The trained model as a forecaster."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, islice, product, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import xarray as xr

from prediff.errors import InputError
from prediff.geometry.boxes import Box
from prediff.hardware import (
    Precision,
    choose_device,
    keep_freed_memory,
    out_of_memory_hint,
    side_by_side,
    uses_bfloat16,
)
from prediff.io.destination import check_output
from prediff.io.schema import DEFAULT_THRESHOLDS
from prediff.io.series import Time
from prediff.io.writers import ImageStream
from prediff.models.base import Model
from prediff.models.block import Block
from prediff.models.calibration import Calibration
from prediff.models.experiment import ExperimentModel
from prediff.models.folder import load_model, push_model, save_model
from prediff.nowcast.forecaster import Forecaster
from prediff.nowcast.inputs import NowcastInput
from prediff.nowcast.rollout import Rollout
from prediff.nowcast.variance import DRAWS, VarianceSplit, between_networks, count_rounds

if TYPE_CHECKING:
    from prediff_guidance import Constraint

STEP_MINUTES = (2, 20)
PIXEL_KM = (0.2, 6)


class Nowcaster(Forecaster):
    """A trained model, of any family, that turns the last radar frames into an ensemble.

    Args:
        model: The networks. `from_pretrained` loads them for you.
        name: What forecast files call the model.
        checksum: The SHA-256 of its weights, for those files.
        record: How it was trained, as in a model folder's `config.json`.
        device: "auto" (CUDA where present), "cpu", "cuda:1", ...
        precision: "auto" (bfloat16 where the hardware has it), "float32" or "bfloat16".
        sampler: By default the model's own. A flow model has "distilled" and the slower
            "multistep", and a published PreDiff has "ddpm", "ddim" and "dpm-solver". It may also
            be a diffusers scheduler, or a function `(denoiser, noise) -> latents`.
        sampling_steps: The steps of a scheduler or of a named multistep sampler.
        batch_size: Members made at once; by default one on a CPU, and more on a GPU.
        tile_pixels: The longest side of the tiles that a larger grid is made in; None for none.

    Example:
        >>> import prediff
        >>> radar = prediff.simulate_storm(shape=(64, 64), frames=4)
        >>> model = prediff.Nowcaster.from_pretrained("default").to("cpu")
        >>> model.forecast(radar, members=2, lead=30)["precip_intensity"].shape
        (2, 6, 64, 64)
    """

    def __init__(
        self,
        model: Model,
        *,
        name: str = "unsaved",
        checksum: str = "",
        record: dict[str, Any] | None = None,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        sampler: Any = None,
        sampling_steps: int | None = None,
        batch_size: int | None = None,
        tile_pixels: int | None = Forecaster.tile_pixels,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        if not isinstance(model, Model):
            raise InputError(
                f"model must be a prediff model, not {type(model).__name__}; see from_pretrained"
            )
        if isinstance(model, ExperimentModel):
            model.refuse_rain(name)
        self.model, self.name, self.checksum = model, name, checksum
        self._precision, self.record = precision, record or {}
        self.to(device)
        if record is not None:
            self.trained_on = [credit.get("source", "") for credit in record.get("data", [])]
            self.training_dates = frozenset(record.get("training_dates", ()))
        self.batch_size, self.tile_pixels = batch_size, tile_pixels
        self._sampling = sampler, sampling_steps
        try:
            model.choose_sampler(*self._sampling)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        given = sampler or model.samplers[0]
        self.sampler = (
            given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
        )
        self.context_frames = model.geometry.context_frames
        self.most_members = 1 if model.deterministic else None
        keep_freed_memory()

    @classmethod
    def from_pretrained(cls, name: str | Path = "default", **options: Any) -> Self:
        """Load "default", a model folder or a Hugging Face id. `options` are the class's."""
        model, manifest = load_model(name)
        label = (
            Path(name).resolve().name if name != "default" and Path(name).is_dir() else str(name)
        )
        return cls(model, name=label, checksum=manifest.sha256, record=manifest.training, **options)

    def to(self, device: str | torch.device) -> Self:
        """Move the model to a device such as "cpu" or "cuda:1", and return this nowcaster."""
        self.device = choose_device(device)
        self.bfloat16 = uses_bfloat16(self._precision, self.device)
        self.model.to(self.device)
        return self

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a model folder that `from_pretrained` loads.

        An earlier prediff model there is replaced; another program's `config.json` only with
        `overwrite`.
        """
        check_output(Path(folder), "model", overwrite=overwrite)
        save_model(self.model, Path(folder), self.record)

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | None = None
    ) -> str:
        """Upload the model to a Hugging Face repository, made if need be, and return its address.

        Args:
            repo_id: Such as "user/name". `from_pretrained` then takes it.
            private: Whether a new repository is private; by default as the account is set.
            token: An access token; by default that of `hf auth login`.
        """
        return push_model(self.model, self.record, repo_id, private, token)

    def with_model(self, model: Model) -> Self:
        """The same settings around other weights."""
        other = copy.copy(self)
        other.model = model
        return other

    def provenance(self) -> dict[str, Any]:
        about = super().provenance() | {"model_checksum": self.checksum, "sampler": self.sampler}
        if steps := self._sampling[1]:
            about["sampling_steps"] = steps
        calibration = self.model.calibration
        return about | ({} if calibration == Calibration() else {"calibration": str(calibration)})

    def novelty(self, inputs: NowcastInput) -> float:
        return self.model.novelty.score(self.model.features, inputs.frames)

    def sample(
        self, inputs: NowcastInput, box: Box, members: int, leads: int, seed: int
    ) -> Iterator[np.ndarray]:
        return self.sample_numbered(inputs, box, range(members), leads, seed, each=self.batch_map)

    @property
    def batch_map(self) -> Callable[..., Iterator[Any]]:
        """A `map` for batches of members, which uses threads where that is safe."""
        # A user's scheduler or function may keep state, so threads must not share it.
        safe = self.model.thread_safe and isinstance(self._sampling[0] or "", str)
        return side_by_side if safe and self.device.type == "cpu" else map

    def sample_numbered(
        self,
        inputs: NowcastInput,
        box: Box,
        numbers: Sequence[int],
        leads: int,
        seed: int,
        networks: Sequence[int] = (),
        each: Callable[..., Iterator[np.ndarray]] = map,
    ) -> Iterator[np.ndarray]:
        """As `sample`, for the members and networks of a `Draw`. `each` maps over batches."""
        check_scale(inputs)
        wet = inputs.may_get_wet(leads, box)
        if wet is None:
            yield from repeat(np.broadcast_to(np.float32(0), (leads, *box.shape)), len(numbers))
            return
        rollout = self.rollout(inputs, wet, leads, seed)
        size = self.members_at_once(rollout.blocks[0])
        top, left = wet.within(box).origin
        margins = (0, 0), (top, box.bottom - wet.bottom), (left, box.right - wet.right)
        with out_of_memory_hint("use a smaller area"):
            rollout.first_condition  # noqa: B018  Made before any threads need it.

        def make(first: int) -> np.ndarray:
            with out_of_memory_hint("use a smaller --batch-size"):
                batch = slice(first, first + size)
                return rollout.members(numbers[batch], networks=networks[batch])

        for members in each(make, range(0, len(numbers), size)):
            yield from members if wet == box else (np.pad(member, margins) for member in members)

    def variance_split(
        self, inputs: NowcastInput, members: int, leads: int, seed: int
    ) -> Callable[[Box], VarianceSplit] | None:
        networks = self.model.networks
        if not networks or members < 2:
            return None
        count = min(networks, DRAWS)
        rounds = range(count_rounds(members, count) if networks > 1 else 0)
        pairs = [*enumerate(range(members)), *product(rounds, range(count))]
        numbers, drawn = zip(*pairs, strict=True)

        def split(box: Box) -> VarianceSplit:
            made = self.sample_numbered(inputs, box, numbers, leads, seed, drawn, self.batch_map)
            between = partial(between_networks, batched(made, count, strict=True))
            return VarianceSplit(networks, between, islice(made, members))

        return split

    def rollout(self, inputs: NowcastInput, box: Box, leads: int, seed: int) -> Rollout:
        """What makes this model's members in a box of the north-up grid."""
        sampler = self.model.choose_sampler(*self._sampling)
        return Rollout(self.model, sampler, inputs, box, leads, seed, self.bfloat16)

    def stream(
        self,
        radar: xr.DataArray | xr.Dataset,
        members: int = 20,
        lead: float = 60,
        seed: int = 0,
        *,
        # In quotes, since inspect.signature would look for the name.
        guidance: "Constraint | Sequence[Constraint] | None" = None,  # noqa: UP037
        thresholds: Sequence[float] = DEFAULT_THRESHOLDS,
        at: Time | None = None,
        units: str | None = None,
        **options: Any,
    ) -> ImageStream:
        """As `Forecaster.stream`; with `guidance`, a scenario whose members meet the constraints.

        `options` are a scenario's `method`, `gradient` and `probability`; see `scenario_stream`.
        """
        if unknown := options.keys() - {"method", "gradient", "probability"}:
            raise InputError(f"a forecast has no option {', '.join(sorted(unknown))}")
        if not guidance:
            return super().stream(
                radar, members, lead, seed, thresholds=thresholds, at=at, units=units
            )
        from prediff.scenarios.stream import scenario_stream

        return scenario_stream(
            self, radar, members, lead, seed, guidance=guidance, at=at, units=units, **options
        )

    def members_at_once(self, block: Block) -> int:
        """The batch size. A CPU makes members singly, so none depends on how many there are."""
        fitting = 0 if self.device.type == "cpu" else self.model.gpu_batch_pixels
        return self.batch_size or max(fitting // (block.leads * math.prod(block.frame.shape)), 1)


def gradient_of(method: object, asked: str) -> str:
    """The gradient that a scenario follows: with PreDiff's method, the alignment network's."""
    return "alignment" if method == "prediff" else asked


def check_scale(inputs: NowcastInput) -> None:
    """Refuse steps and pixels far from those that models are trained on."""
    for what, value, unit, (low, high) in (
        ("a step", inputs.step_minutes, "min", STEP_MINUTES),
        ("a pixel", inputs.grid.pixel_km, "km", PIXEL_KM),
    ):
        if not low <= value <= high:
            raise InputError(
                f"{inputs.name}: {what} of {value:.3g} {unit} is far from what the model knows; "
                f"it takes {low} to {high} {unit}"
            )

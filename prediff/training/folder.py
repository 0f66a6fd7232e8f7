"""The folder of a training run: what may be written to it, and what a resume must match."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.io.destination import check_output, kind_of
from prediff.models.folder import CONFIG_FILE
from prediff.models.stages import Stage
from prediff.training.checkpoint import read_progress

# These say how long and on what a run computes, not what it learns, so a resume may change them.
FREE_KEYS = {
    "minutes",
    "checkpoint_minutes",
    "precision",
    "accumulation",
    "gradient_checkpointing",
    "log_with",
    "data.workers",
    "data.cache_gb",
    "data.verdict_windows",
}
# The cures for a loss that is not finite and for a lack of memory.
MAY_BE_LOWERED = {"learning_rate", "batch_frames"}


class RunFolder:
    """A model folder with `checkpoints/`, where `run.json` says how the run began.

    Attributes:
        earlier: What is known of the run to resume: its `config`, `base` and `data`. Of runs from
            before `run.json`, that is the model's record if they ended, and else nothing.
    """

    def __init__(self, path: Path, base: str | Path | None, resume: bool, overwrite: bool) -> None:
        self.path, self.resumes = path, resume
        self._checkpoints = path / "checkpoints"
        self._description = self._checkpoints / "run.json"
        check_output(path, "model", [] if base is None else [base], overwrite)
        has_model, has_run = kind_of(path) == "model", any(self._checkpoints.glob("*.safetensors"))
        if (has_model or has_run) and not (resume or overwrite):
            raise InputError(
                f"{path}: holds a model or a run; add --resume or --overwrite, or choose another"
            )
        if resume and has_model and not (has_run or self._description.exists()):
            raise InputError(f"{path}: holds a model but no checkpoints; fine-tune it with --from")
        if not (has_model or has_run or overwrite):
            for curves in path.glob("losses.*"):
                if curves.suffix in (".csv", ".png"):
                    raise InputError(
                        f"{curves}: exists; choose another folder, or give --overwrite"
                    )
        self.earlier: dict[str, Any] = {}
        if resume and self._description.exists():
            self.earlier = _read_json(self._description)
        elif resume and has_model:
            record = _read_json(path / CONFIG_FILE).get("training", {})
            self.earlier = {"config": record.get("config", {}), "record": record}
            self.earlier["base"] = record.get("base") and {"name": record["base"]}

    def checkpoint(self, stage: str) -> Path:
        return self._checkpoints / f"{stage}.safetensors"

    def check_base(self, base: dict[str, str] | None, stages: Sequence[Stage]) -> None:
        """Refuse to resume from another base. `stages` are all of the model's."""
        if not self.resumes:
            return
        if "base" in self.earlier:
            before, now = self.earlier["base"] or {}, base or {}
            if bool(before) != bool(now) or before.get("sha256") not in (None, now.get("sha256")):
                began = f"from other weights ({before['name']})" if before else "without --from"
                self._refuse(f"the run began {began}")
        # Where nothing was noted, the checkpoints show whether the run skipped some stages.
        begun = [stage for stage in stages if self.checkpoint(stage.name).exists()]
        if base and not all(stage.fine_tuned for stage in begun):
            self._refuse("the run began without --from")
        if not base and begun and begun[0] is not stages[0]:
            self._refuse("the run began with --from, so give the same model again")

    def check_config(self, config: dict[str, Any]) -> None:
        """Refuse to resume with another config. Stages that have not begun may still change."""
        now = dict(_flattened(json.loads(json.dumps(config, default=str))))
        for key, before in _flattened(self.earlier.get("config", {})):
            if key in FREE_KEYS or key not in now or now[key] == before:
                continue
            stage, _, setting = key.partition(".")
            if isinstance(config[stage], dict) and "share" in config[stage]:
                if not self.checkpoint(stage).exists():
                    continue
                unfinished = not read_progress(self.checkpoint(stage)).finished
                if unfinished and setting in MAY_BE_LOWERED and now[key] < before:
                    continue
            self._refuse(f"{key} was {json.dumps(before)}, and is now {json.dumps(now[key])}")

    def check_data(self, data: dict[str, Any]) -> None:
        """Refuse to resume on other data, as `training.data.fingerprint` describes it."""
        before = self.earlier.get("data", data)
        if before["layout"] != data["layout"]:
            self._refuse("the data has other frames now (--end leaves out newer ones)")
        pairs = zip(before["rain"], data["rain"], strict=True)
        if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in pairs):
            self._refuse("the data has other values now, or is read with other options")

    def begin(self, description: dict[str, Any], stages: Sequence[Stage]) -> None:
        """Note how the run began, and clear the checkpoints of one that it replaces."""
        if not self.resumes:
            for stage in stages:
                self.checkpoint(stage.name).unlink(missing_ok=True)
        if (
            any(self.checkpoint(stage.name).exists() for stage in stages)
            and "data" not in self.earlier
        ):
            return  # Nothing shows that an older run began as this one does.
        with atomic_write(self._description) as path:
            path.write_text(json.dumps(description, indent=2, default=str) + "\n")

    def _refuse(self, reason: str) -> None:
        raise InputError(f"{self.path}: cannot resume: {reason}")


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged, so the run cannot be resumed ({error})") from error

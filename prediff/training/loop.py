"""The training loop that every stage shares."""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from prediff.data.datasets import WindowDataset
from prediff.data.examples import Examples
from prediff.errors import InputError
from prediff.hardware import seeded, uses_bfloat16
from prediff.models.base import Model
from prediff.models.stages import Recipe, Schedule, Stage
from prediff.progress import progress_bar
from prediff.training.batches import PreparedWindows, on_device
from prediff.training.checkpoint import TrainingState
from prediff.training.monitor import Monitor

logger = logging.getLogger(__name__)
MAX_BAD_BATCHES = 20
WARMUP_STEPS = 50
FINISH_BATCHES = 32


class _Objective(nn.Module):
    """Lets accelerate wrap the whole loss, to share its gradients."""

    def __init__(self, stage: Stage, device: torch.device, bfloat16: bool) -> None:
        super().__init__()
        self.network, self.loss = stage.network, stage.loss
        self.device, self.autocasts = device, bfloat16

    def forward(self, batch: Any) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocasts):
            return self.loss(batch)


class StageTrainer:
    """Trains one stage for `minutes`, or for its schedule's steps if those end sooner.

    A step averages `recipe.accumulation` batches from each process. The result depends on their
    total, and not on how they are shared out.
    """

    def __init__(
        self,
        stage: Stage,
        model: Model,
        recipe: Recipe,
        windows: WindowDataset | Examples,
        accelerator: Accelerator,
        minutes: float,
        rate_factor: float,
    ) -> None:
        self.stage, self.recipe, self.accelerator = stage, recipe, accelerator
        self.schedule: Schedule = getattr(recipe, stage.name)
        self.device, self.seconds = model.device, 60 * minutes
        self.learning_rate = rate_factor * self.schedule.learning_rate
        on_cpu = copy.deepcopy(model).cpu()
        training = windows.replace(seed=(recipe.seed, *stage.name.encode()))
        self.training, self.held_out = (
            PreparedWindows(each, on_cpu, recipe, stage.name, pinned=self.device.type == "cuda")
            for each in (training, windows.validation.replace(seed=0))
        )
        network = stage.network.requires_grad_(True)
        self.state = TrainingState(
            network, recipe.optimizer, self.schedule.weight_decay, bool(self.schedule.patience)
        )
        bfloat16 = uses_bfloat16(recipe.precision, self.device)
        self.objective = accelerator.prepare(_Objective(stage, self.device, bfloat16))

    def fit(self, checkpoint: Path, monitor: Monitor) -> None:
        """Train, from `checkpoint` if it exists, and leave the averaged weights in the network."""
        state, name, accelerator = self.state, self.stage.name, self.accelerator
        if checkpoint.exists():
            state.load(checkpoint)
        progress, each = state.progress, self.recipe.accumulation
        monitor.progress[name] = progress
        batches = self.training.batches(
            progress.step + progress.skipped,
            range(accelerator.process_index * each, (accelerator.process_index + 1) * each),
            accelerator.num_processes * each,
            self.recipe.data.workers,
        )
        recent: list[dict[str, float]] = []
        with progress_bar(name) as show, closing(batches):
            # A resumed stage refills its whole pool. That can take minutes, and is not training.
            ready = [next(batches)] if progress.step and not progress.finished else []
            supply = chain(ready, batches)
            started, saved_at = time.monotonic() - progress.seconds, progress.seconds
            while not progress.finished:
                recent.append(self._step(supply))
                monitor.on_step(self.stage, recent[-1])
                elapsed = torch.tensor(time.monotonic() - started, device=self.device)
                progress.seconds = float(accelerator.reduce(elapsed, "mean"))
                progress.finished = self._share_done >= 1
                show(self._share_done)
                due = progress.seconds - saved_at >= 60 * self.recipe.checkpoint_minutes
                if progress.finished or due:
                    with state.averaged():
                        self._record(recent, self._validate())
                        monitor.on_checkpoint(self.stage)
                    if self.schedule.patience and self._validation_batches:
                        self._follow_best(self.schedule.patience)
                    if progress.finished:
                        self._finish()
                    recent, saved_at = [], progress.seconds
                    if accelerator.is_main_process:
                        state.save(checkpoint)
        state.average.copy_to(state.network.parameters())
        state.network.eval().requires_grad_(False).zero_grad()
        if accelerator.num_processes > 1:
            accelerator.free_memory()  # Drops the hooks that shared this stage's gradients.

    @property
    def _share_done(self) -> float:
        progress = self.state.progress
        return max(progress.seconds / self.seconds, progress.step / (self.schedule.steps or np.inf))

    def _step(self, batches: Iterator[list[tuple[Any, int]]]) -> dict[str, float]:
        """One update. Batches with a non-finite gradient are passed over."""
        state, progress = self.state, self.state.progress
        for _ in range(MAX_BAD_BATCHES):
            terms = self._backward(next(batches))
            if nn.utils.clip_grad_norm_(state.network.parameters(), 1.0).isfinite():
                break
            logger.warning("%s: skipped a batch with a non-finite loss", self.stage.name)
            progress.skipped += 1
        else:
            raise InputError(
                f"{self.stage.name}: the loss is not finite; lower learning_rate and use --resume"
            )
        factor = min((progress.step + 1) / WARMUP_STEPS, 1, 0.02 + (1 - self._share_done) / 0.7)
        for optimizer in state.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate * factor
            optimizer.step()
        state.average.step(state.network.parameters())
        progress.step += 1
        return terms

    def _backward(self, batches: list[tuple[Any, int]]) -> dict[str, float]:
        self.state.network.train().zero_grad()
        means: dict[str, float] = defaultdict(float)
        for number, (batch, seed) in enumerate(batches, 1):
            last = number == len(batches)
            sharing = nullcontext() if last else self.accelerator.no_sync(self.objective)
            with sharing, seeded(seed, self.device):
                terms = self.objective(on_device(batch, self.device))
                self.accelerator.backward(terms["loss"] / len(batches))
            for name, term in _numbers(terms).items():
                means[name] += term / len(batches)
        return means

    def _follow_best(self, patience: int) -> None:
        """Note the best weights so far, and go back to them when the stage ends."""
        state, history = self.state, self.state.progress.history
        losses = torch.tensor([row["validation_loss"] for row in history], device=self.device)
        best = int(self.accelerator.reduce(losses, "mean").nan_to_num(torch.inf).argmin())
        if best == len(history) - 1:
            state.best = [each.clone() for each in state.average.shadow_params]
        elif state.progress.finished or len(history) - 1 - best >= patience:
            state.progress.finished, state.average.shadow_params = (
                True,
                [each.clone() for each in state.best],
            )
            history[-1]["kept_step"] = step = history[best]["step"]
            logger.info(
                "%s: keeping step %d, whose validation loss was lowest", self.stage.name, step
            )

    def _finish(self) -> None:
        """Comes before the last checkpoint, so that what the stage measures survives a resume."""
        self.state.average.copy_to(self.state.network.eval().requires_grad_(False).parameters())
        batches = islice(self.training.batches(), FINISH_BATCHES)
        with seeded(0, self.device):
            self.stage.finish(on_device(batch, self.device) for [(batch, _)] in batches)

    @cached_property
    def _validation_batches(self) -> list[tuple[Any, int]]:
        data = self.recipe.data
        count = 0 if self.held_out.windows.empty else data.validation_batches
        return [batch for [batch] in islice(self.held_out.batches(workers=data.workers), count)]

    @torch.no_grad()
    def _validate(self) -> list[dict[str, float]]:
        """The losses on held-out data, with the same batches and noise each time."""
        losses = []
        for batch, seed in self._validation_batches:
            with seeded(seed, self.device):
                terms = self.objective(on_device(batch, self.device))
            losses.append(_numbers(terms))
        return losses

    def _record(self, training: list[dict[str, float]], validation: list[dict[str, float]]) -> None:
        values = defaultdict(list)
        for prefix, batches in (("", training), ("validation_", validation)):
            for terms in batches:
                for key, term in terms.items():
                    values[prefix + key].append(term)
        progress = self.state.progress
        row = {key: float(np.mean(terms)) for key, terms in values.items()}
        progress.history.append({"step": progress.step, "minutes": progress.seconds / 60, **row})


def _numbers(terms: dict[str, Tensor]) -> dict[str, float]:
    """All in one copy, since each copy waits for the GPU."""
    return dict(zip(terms, torch.stack([t.float() for t in terms.values()]).tolist(), strict=True))

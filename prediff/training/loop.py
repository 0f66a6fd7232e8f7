"""The training loop that every stage shares."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from torch import Tensor, nn

from prediff.errors import InputError
from prediff.hardware import has_fast_bfloat16
from prediff.models.stages import Schedule
from prediff.progress import progress_bar
from prediff.training.checkpoint import Progress, TrainingState

logger = logging.getLogger(__name__)
MAX_BAD_BATCHES = 20
WARMUP_STEPS = 50


@dataclass(frozen=True)
class Job:
    """`batches(rng)` yields for ever; `validation()` gives the same batches each time.

    `finish` sees the final weights before they are saved, so what it measures survives a resume.
    """

    name: str
    network: nn.Module
    objective: Callable[[Any], dict[str, Tensor]]
    batches: Callable[[np.random.Generator], Iterator[Any]]
    validation: Callable[[], Sequence[Any]]
    schedule: Schedule
    seconds: float
    finish: Callable[[], None]


class _Objective(nn.Module):
    """Lets accelerate wrap the whole loss, to share its gradients."""

    def __init__(self, stage: Job, bfloat16: bool) -> None:
        super().__init__()
        self.network, self.objective, self.autocasts = stage.network, stage.objective, bfloat16

    def forward(self, batch: Any) -> dict[str, Tensor]:
        device = next(self.network.parameters()).device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.autocasts):
            return self.objective(batch)


def fit(
    stage: Job,
    accelerator: Accelerator,
    checkpoint: Path,
    *,
    seed: int,
    bfloat16: bool,
    accumulation: int,
    checkpoint_seconds: float,
    on_checkpoint: Callable[[Progress], None],
) -> Progress:
    """Train, from `checkpoint` if it exists, and leave the averaged weights in the network.

    A step averages `accumulation` batches from each process. Each of those has a numbered random
    stream of its own, so the result depends on their total and not on how they are shared out.
    """
    network = stage.network.requires_grad_(True)
    average = EMAModel(network.parameters(), decay=0.9995)
    state = TrainingState(network, average, _optimizers(stage, accelerator.device))
    if checkpoint.exists():
        state.load(checkpoint)
    progress = state.progress
    first = accelerator.process_index * accumulation
    streams = [
        _seeded_batches(stage, [seed, progress.step, number])  # Data after a resume is new.
        for number in range(first, first + accumulation)
    ]
    objective = accelerator.prepare(_Objective(stage, bfloat16))

    started, saved_at = time.monotonic() - progress.seconds, progress.seconds
    recent: list[dict[str, float]] = []
    done, bad_batches = _share_done(progress, stage), 0
    with progress_bar(stage.name) as show:
        while not progress.finished:
            terms = _step(objective, streams, state, stage, accelerator, done)
            bad_batches = 0 if terms else bad_batches + 1
            if bad_batches >= MAX_BAD_BATCHES:
                raise InputError(
                    f"{stage.name}: the loss is not finite; lower learning_rate and use --resume"
                )
            if not terms:
                continue
            recent.append(terms)
            progress.step += 1
            elapsed = torch.tensor(time.monotonic() - started, device=accelerator.device)
            progress.seconds = float(accelerator.reduce(elapsed, "mean"))
            done = _share_done(progress, stage)
            progress.finished = done >= 1
            show(done)
            if progress.finished:
                average.copy_to(network.parameters())
                stage.finish()
            if progress.finished or progress.seconds - saved_at >= checkpoint_seconds:
                _record(state, recent, _validate(objective, state, stage), stage.name)
                recent, saved_at = [], progress.seconds
                if accelerator.is_main_process:
                    state.save(checkpoint)
                    on_checkpoint(progress)
    average.copy_to(network.parameters())
    network.eval().requires_grad_(False)
    accelerator.free_memory()
    return progress


def _share_done(progress: Progress, stage: Job) -> float:
    return max(progress.seconds / stage.seconds, progress.step / (stage.schedule.steps or np.inf))


def _seeded_batches(stage: Job, seed: list[int]) -> Iterator[Any]:
    """Each batch seeds the noise and dropout of the pass that follows."""
    rng = np.random.default_rng([*seed, *stage.name.encode()])
    for batch in stage.batches(rng):
        torch.manual_seed(rng.integers(2**62))
        yield batch


def _optimizers(stage: Job, device: torch.device) -> list[torch.optim.Optimizer]:
    """Muon for the weight matrices, which it trains faster, and AdamW for the rest."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in stage.network.parameters():
        is_matrix = parameter.ndim == 2 and min(parameter.shape) >= 32
        # Muon computes in bfloat16 whatever the hardware.
        (matrices if is_matrix and has_fast_bfloat16(device) else others).append(parameter)
    decay = stage.schedule.weight_decay
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    ]
    if matrices:
        optimizers.append(
            torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
        )
    return optimizers


def _step(
    objective: nn.Module,
    streams: Sequence[Iterator[Any]],
    state: TrainingState,
    stage: Job,
    accelerator: Accelerator,
    done: float,
) -> dict[str, float]:
    """One update. A batch with a non-finite gradient changes nothing and gives no terms."""
    state.network.train().zero_grad()
    means: dict[str, float] = defaultdict(float)
    for stream in streams:
        with nullcontext() if stream is streams[-1] else accelerator.no_sync(objective):
            terms = objective(next(stream))
            accelerator.backward(terms["loss"] / len(streams))
        for name, term in terms.items():
            means[name] += term.item() / len(streams)
    if not nn.utils.clip_grad_norm_(state.network.parameters(), 1.0).isfinite():
        logger.warning("%s: skipped a batch with a non-finite loss", stage.name)
        return {}
    factor = min((state.progress.step + 1) / WARMUP_STEPS, 1, 0.02 + (1 - done) / 0.7)
    for optimizer in state.optimizers:
        for group in optimizer.param_groups:
            group["lr"] = stage.schedule.learning_rate * factor
        optimizer.step()
    state.average.step(state.network.parameters())
    return means


@torch.no_grad()
def _validate(objective: nn.Module, state: TrainingState, stage: Job) -> list[dict[str, float]]:
    """The averaged weights' loss, with the same noise each time."""
    parameters = list(state.network.eval().parameters())
    state.average.store(parameters)
    state.average.copy_to(parameters)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        terms = [objective(batch) for batch in stage.validation()]
    state.average.restore(parameters)
    return [{name: term.item() for name, term in each.items()} for each in terms]


def _record(
    state: TrainingState,
    training: list[dict[str, float]],
    validation: list[dict[str, float]],
    name: str,
) -> None:
    values = defaultdict(list)
    for prefix, batches in (("", training), ("validation_", validation)):
        for terms in batches:
            for key, term in terms.items():
                values[prefix + key].append(term)
    progress = state.progress
    row = {key: float(np.mean(terms)) for key, terms in values.items()}
    progress.history.append({"step": progress.step, "minutes": progress.seconds / 60, **row})
    losses = ", ".join(
        f"{key.replace('_', ' ')} {row[key]:.4f}" for key in row if key.endswith("loss")
    )
    logger.info("%s: step %d, %.1f min, %s", name, progress.step, progress.seconds / 60, losses)

"""A stage's batches: windows are prepared by workers, kept in a pool, and cut into crops."""

import sys
from collections import deque
from collections.abc import Generator, Iterator
from functools import cached_property
from itertools import count
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller
from typing import Any

import cv2
import numpy as np
import torch
from accelerate.utils import recursively_apply
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from prediff.data.datasets import WindowDataset
from prediff.data.examples import Examples
from prediff.data.pool import pool_at
from prediff.errors import InputError
from prediff.hardware import keep_freed_memory, seeded
from prediff.models.base import Model
from prediff.models.stages import Feed, Recipe

START_METHOD = "fork" if sys.platform == "linux" else None  # Forked workers share decoded frames.


class PreparedWindows(Dataset[Any]):
    """Windows as a stage's `Feed.prepare` leaves them. `model` must be on the CPU.

    With `pinned`, workers' batches come in memory that a GPU reads quickly.
    """

    def __init__(
        self,
        windows: WindowDataset | Examples,
        model: Model,
        recipe: Recipe,
        stage: str,
        pinned: bool = False,
    ) -> None:
        self.windows, self.model, self.recipe, self.stage = windows, model, recipe, stage
        self.pinned = pinned

    @cached_property
    def feed(self) -> Feed:
        return next(each.feed for each in self.model.stages(self.recipe) if each.name == self.stage)

    def __getstate__(self) -> dict[str, Any]:
        """A feed's closures cannot be sent to a worker, so it asks the model for them again."""
        return {name: value for name, value in vars(self).items() if name != "feed"}

    def __getitem__(self, index: int) -> Any:
        feed, threads = self.feed, torch.get_num_threads()
        torch.set_num_threads(1)  # as in a worker, for sums round by how they are shared out
        try:
            with seeded(index), torch.no_grad():
                return feed.prepare(self.windows[index], getattr(self.recipe, self.stage))
        except InputError as error:
            return error  # Raised in a worker, it would reach the user with a traceback.
        finally:
            torch.set_num_threads(threads)

    def load(self, numbers: Iterator[int], workers: int) -> Iterator[Any]:
        """The windows of these numbers, in order."""
        return _load(self, numbers, workers, prefetch_factor=4, worker_init_fn=_send_by_value)

    def batches(
        self, first: int = 0, streams: range = range(1), all_streams: int = 1, workers: int = 0
    ) -> Generator[list[tuple[Any, int]]]:
        """For each step from `first` on, a batch from each of `streams` with a seed for its noise.

        A step has `all_streams` batches, each from a pool of its own. A batch depends on its step
        and its stream alone, not on the workers, the process that has the stream, or `first`.
        """
        if (pools := self.recipe.data.pools) == 1:
            return self.cut(first, streams, all_streams, workers)
        # Workers get the steps in turn, so each keeps to its own pools if it divides their number.
        workers = max(n for n in range(workers + 1) if n == 0 or pools % n == 0)
        turns = _Turns(self, streams, all_streams)
        return _load(turns, count(first), workers, pin_memory=self.pinned)

    def cut(
        self, first: int, streams: range, all_streams: int, workers: int = 0
    ) -> Generator[list[tuple[Any, int]]]:
        """As `batches`, for only those steps whose pools are the ones of step `first`."""
        data, schedule = self.recipe.data, getattr(self.recipe, self.stage)
        all_pools, offset = all_streams * data.pools, all_streams * (first % data.pools)
        size = max(data.pool_windows // all_pools, 1)
        stay = self.feed.reuse * data.steps_per_window
        loaded = pool_at(first // data.pools, size, stay).start
        numbers = (n * all_pools + offset + stream for n in count(loaded) for stream in streams)
        windows, pools = self.load(numbers, workers), [deque[Any](maxlen=size) for _ in streams]
        for step in count(first, data.pools):
            while loaded < pool_at(step // data.pools, size, stay).stop:
                for pool in pools:
                    pool.append(next(windows))
                loaded += 1
            batches = []
            for stream, pool in zip(streams, pools, strict=True):
                key = [step, *np.ravel(self.windows.seed)]
                rng = np.random.default_rng(np.random.SeedSequence(key, spawn_key=[stream]))
                with seeded(int(rng.integers(2**62))):
                    batch = self.feed.cut(list(pool), rng, schedule)
                batches.append((batch, int(rng.integers(2**62))))
            yield batches


class _Turns(Dataset[Any]):
    """Each step's batches, from pools that take turns. Ask for a pool's steps in order."""

    def __init__(self, windows: PreparedWindows, streams: range, all_streams: int) -> None:
        self._windows, self._streams = windows, (streams, all_streams)
        self._pools: dict[int, Iterator[Any]] = {}

    def __getitem__(self, step: int) -> Any:
        if (turn := step % self._windows.recipe.data.pools) not in self._pools:
            self._pools[turn] = self._windows.cut(step, *self._streams)
        try:
            return next(self._pools[turn])
        except InputError as error:
            return error


def on_device(batch: Any, device: torch.device) -> Any:
    """A batch as a loss takes it. What travels as float16 becomes float32."""

    def sent(values: Tensor) -> Tensor:
        values = values.to(device, non_blocking=True)
        return values.float() if values.dtype == torch.float16 else values

    return recursively_apply(sent, batch)


def _load(
    dataset: Dataset[Any], numbers: Iterator[int], workers: int, **options: Any
) -> Generator[Any]:
    """The items of these numbers, in order. `options` are a DataLoader's for its workers."""
    every = {"worker_init_fn": _start_worker, "multiprocessing_context": START_METHOD}
    options = every | options if workers else {}
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        collate_fn=_unchanged,
        generator=torch.Generator(),
        **options,
    )
    for item in loader:
        if isinstance(item, InputError):
            raise item
        yield item


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    keep_freed_memory()


def _send_by_value(worker: int) -> None:
    """A pool has many tensors. Each shared one is slow to hand over, and holds a file open."""
    _start_worker(worker)
    for kind in (torch.Tensor, torch.TypedStorage, torch.UntypedStorage):
        ForkingPickler.register(kind, methodcaller("__reduce_ex__", 4))

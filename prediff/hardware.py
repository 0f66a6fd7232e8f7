"""Which device to compute on, and in which precision."""

import ctypes
import os
import platform
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Literal, get_args

import torch

from prediff.errors import InputError

Precision = Literal["auto", "float32", "bfloat16"]
MOST_THREADS = 4  # Each holds a member's worth of memory.


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device of a name such as "cuda:1"; "auto" is CUDA where present, and else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name}: not available here; use auto or cpu") from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without hardware support bfloat16 is emulated, and far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Whether to compute in bfloat16; with "auto", where the device is fast at it."""
    if precision not in get_args(Precision):
        raise InputError(
            f"precision must be one of {', '.join(get_args(Precision))}, not {precision}"
        )
    return has_fast_bfloat16(device) if precision == "auto" else precision == "bfloat16"


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's random streams of the CPU and of `device`, and restore them afterwards."""
    devices = [device] if device and device.type != "cpu" else []
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
        torch.default_generator.manual_seed(seed)
        for each in devices:
            state = torch.Generator(each).manual_seed(seed).get_state()
            torch.get_device_module(each).set_rng_state(state, each)
        yield


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` on a few threads, which share out torch's own.

    Small tensors keep several cores far busier this way than when each operation is split up.
    """
    cores = torch.get_num_threads()
    threads = min(cores, len(items), MOST_THREADS)
    if threads < 2:
        yield from map(work, items)
        return

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first call would undo the next line.
        torch.set_num_threads(cores // threads)

    try:
        with ThreadPoolExecutor(threads, initializer=take_share) as pool:
            running = deque(pool.submit(work, item) for item in items[:threads])
            for item in items[threads:]:
                running.append(pool.submit(work, item))
                yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        torch.set_num_threads(cores)  # The count that new threads start from is global.


@contextmanager
def out_of_memory_hint(hint: str) -> Iterator[None]:
    """Report a full GPU or CPU memory as an `InputError` that says what to change."""
    try:
        yield
    except RuntimeError as error:
        # Only CUDA has a type of its own for this.
        full = re.search("out of memory|can't allocate memory|not enough memory", str(error))
        if not (full or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise InputError(f"out of memory; {hint}") from error


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks, which nearly doubles the speed of networks on a CPU.

    By default it hands each large tensor back to the kernel, and faults the next one in afresh.
    This holds for the whole process, so `PREDIFF_MALLOPT=0` in the environment turns it off.
    """
    if os.environ.get("PREDIFF_MALLOPT") != "0" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        ctypes.CDLL(None).mallopt(arenas, 1)  # Other threads' arenas would still hand blocks back.
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**26)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)

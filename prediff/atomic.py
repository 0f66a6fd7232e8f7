"""Writes that leave either the old file or the new one, never a part of either."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from prediff.errors import InputError

# Each write has a hidden folder beside its target. The writer locks it, and the system frees the
# lock when the writer dies, which tells the remains of a killed run from a run in progress.
STAGE_PREFIX = ".prediff-writing-"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    A symbolic link is followed, permissions are kept, and a pipe or device is written into.
    """
    with _writing(path):
        if path.is_fifo() or path.is_char_device():
            with tempfile.TemporaryDirectory() as folder:
                yield (temporary := Path(folder, path.name))
                with temporary.open("rb") as written, path.open("wb") as stream:
                    shutil.copyfileobj(written, stream)
            return
        target = Path(os.path.realpath(path))
        with _stage(target.parent) as stage:
            yield (temporary := stage / "new" / path.name)
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            _keep_permissions(target, temporary)
            temporary.replace(target)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """The same for a folder. That takes two renames, between which `path` is absent."""
    target = Path(os.path.realpath(path))
    with _writing(path), _stage(target.parent) as stage:
        yield (temporary := stage / "new" / path.name)
        _keep_permissions(target, temporary)
        if target.exists():
            (stage / "old").mkdir()
            target.rename(stage / "old" / target.name)
        temporary.rename(target)


@contextmanager
def _stage(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent, int(time.monotonic()))
    stage = Path(tempfile.mkdtemp(prefix=STAGE_PREFIX, dir=parent))
    try:
        with FileLock(stage / "lock"):
            (stage / "new").mkdir()
            yield stage
    finally:
        _remove(stage)


@lru_cache(maxsize=16)
def _sweep(parent: Path, second: int) -> None:
    """Remove what killed runs left. Listing a large folder is slow, so once a second is enough."""
    for started in list(parent.glob(f"{STAGE_PREFIX}*/new")):
        with suppress(OSError):  # The lock's Timeout is one.
            with FileLock(started.parent / "lock", blocking=False):
                pass
            _remove(started.parent)


def _remove(stage: Path) -> None:
    """An older folder goes back if its successor never took its place."""
    for older in stage.glob("old/*"):
        if not (stage.parent / older.name).exists():
            older.rename(stage.parent / older.name)
    shutil.rmtree(stage, ignore_errors=True)


def _keep_permissions(older: Path, newer: Path) -> None:
    if older.exists() and older.is_dir() == newer.is_dir():
        status = older.stat()
        with suppress(PermissionError, AttributeError):  # Only root may give a file away.
            os.chown(newer, -1, status.st_gid)
            os.chown(newer, status.st_uid, -1)
        shutil.copymode(older, newer)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error

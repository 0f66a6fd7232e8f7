"""Writes that leave either the old file or the new one, never a part of either."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prediff.errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    temporary = _hidden_beside(path)
    with _writing(path):
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """The same for a folder. That takes two renames, between which `path` is absent."""
    temporary, older = _hidden_beside(path), _hidden_beside(path)
    with _writing(path):
        try:
            yield temporary
            if path.exists():
                path.rename(older)
            temporary.rename(path)
        finally:
            if older.exists() and not path.exists():
                older.rename(path)
            for leftover in (temporary, older):
                shutil.rmtree(leftover, ignore_errors=True)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error

"""Optional libraries."""

import contextlib
import io
from importlib import import_module
from typing import Any

from prediff.errors import InputError


def import_extra(module: str, extra: str, purpose: object) -> Any:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # pysteps prints when it is imported.
            return import_module(module)
    except ImportError as error:
        command = f"pip install {module.partition('.')[0]}"
        raise InputError(f"{purpose}: needs the extra '{extra}'; add it with: {command}") from error

"""Scores as strict JSON."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from prediff.atomic import atomic_write


def plain(value: Any) -> Any:
    """As JSON's types, with None for what is undefined."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(content: dict[str, Any], path: Path) -> None:
    """Write `plain` content atomically."""
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(content, allow_nan=False) + "\n")

"""Opens results files."""

import json
from pathlib import Path
from typing import Any

from prediff.errors import InputError

FORMAT_VERSION = 1


def read_results(path: Path) -> dict[str, Any]:
    """The contents of a results file of `prediff evaluate`."""
    try:
        results = json.loads(path.read_bytes())
        stored = results.get("format_version", FORMAT_VERSION)
        if stored == FORMAT_VERSION and not (results["protocol"]["name"] and results["models"]):
            raise ValueError("it holds no models")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a results file of prediff evaluate ({error})") from error
    if stored != FORMAT_VERSION:
        raise InputError(
            f"{path}: results format {stored}, but this prediff reads {FORMAT_VERSION}; upgrade it"
        )
    return results


def thresholds_of(key: str, protocol: dict[str, Any]) -> list[float]:
    """The thresholds at which the score `key` was computed, in the units of the frames."""
    return protocol.get("own_thresholds", {}).get(key, protocol["thresholds"])

"""Constraints from a YAML file: a list of them, each with a `type` and that type's settings."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from typing import Any

from prediff.errors import InputError
from prediff.settings import parse_yaml, suggestion, validate
from prediff_guidance import Constraint

ENTRY_POINT_GROUP = "prediff.constraints"


def load_constraints(file: str | PathLike[str]) -> list[Constraint]:
    """Region files are found relative to the YAML file.

    Example:
        `model.forecast(radar, guidance=load_constraints("constraints.yaml"))`
    """
    path = Path(file)
    try:
        entries = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    if not (entries and isinstance(entries, list) and all(isinstance(e, dict) for e in entries)):
        raise InputError(
            f"{path}: expected a list of constraints, such as '- {{type: total, target: 5}}'"
        )
    return [_build(entry, path, f"{path}, constraint {n}") for n, entry in enumerate(entries, 1)]


def _build(entry: Mapping[str, Any], path: Path, origin: str) -> Constraint:
    kinds, settings = entry_points(group=ENTRY_POINT_GROUP), dict(entry)
    kind = str(settings.pop("type", None))
    if kind not in kinds.names:
        raise InputError(f"{origin}: unknown type {kind}; {suggestion(kind, sorted(kinds.names))}")
    constraint = validate(kinds[kind].load(), settings, origin)
    if isinstance(constraint.region, str):
        return replace(constraint, region=parse_region(constraint.region, path.parent))
    return constraint


def parse_region(text: str, folder: Path = Path()) -> Any:
    """ "XMIN,YMIN,XMAX,YMAX" as numbers, and anything else as the name of a file."""
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        return folder / text

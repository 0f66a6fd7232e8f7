"""Validation of settings read from YAML or JSON, with errors that say what to change."""

import dataclasses
import difflib
import typing
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from prediff.errors import InputError


def validate[Settings](kind: type[Settings], values: Any, origin: object) -> Settings:
    """Build the dataclass `kind` from plain values. An unknown key is an error."""
    try:
        return TypeAdapter(kind).validate_python(values, extra="forbid")
    except ValidationError as error:
        faults = [_describe(kind, fault) for fault in error.errors()]
        raise InputError(f"{origin}: {'; '.join(faults)}") from error


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Plain values from YAML. A repeated key is an error, as one of its values would be lost."""
    from ruamel.yaml import YAML, YAMLError

    try:
        # ruamel's own check passes over every mapping that has a `<<` merge.
        _refuse_repeats(YAML(typ="safe", pure=True).compose(text), set())
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = " ".join(str(getattr(error, "problem", None) or error).split())
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"{origin}: not valid YAML{where} ({cause})") from error


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _refuse_repeats(node: Any, visited: set[int]) -> None:
    from ruamel.yaml.error import MarkedYAMLError

    if node is None or node.id == "scalar" or id(node) in visited:
        return
    visited.add(id(node))
    keys = set()
    for child in node.value:
        if node.id == "mapping":
            key, child = child
            if str(key.value) in keys:
                raise MarkedYAMLError(None, None, f'duplicate key "{key.value}"', key.start_mark)
            keys.add(str(key.value))
        _refuse_repeats(child, visited)


def _describe(kind: type, fault: Any) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] not in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"{key}: {fault['msg']}" if key else fault["msg"]
    known = _keys_at(kind, fault["loc"][:-1])
    return f"unknown key {key}; {suggestion(str(fault['loc'][-1]), known)}"


def _keys_at(kind: Any, location: Sequence[str | int]) -> list[str]:
    for part in location:
        kind = (
            typing.get_args(kind)[0] if isinstance(part, int) else typing.get_type_hints(kind)[part]
        )
    return [field.name for field in dataclasses.fields(kind)]

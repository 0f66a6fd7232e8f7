"""Training configs: what may stand in the YAML file, and how it is found and read."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prediff.errors import InputError
from prediff.models.registry import model_family
from prediff.models.stages import Recipe
from prediff.settings import parse_yaml, validate

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a YAML file or a shipped config, then apply overrides such as "denoiser.steps=100"."""
    shipped = {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such config file; the shipped ones are {', '.join(shipped)}")
    values = parse_yaml(path.read_bytes(), path) or {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override}: expected KEY=VALUE, such as minutes=30")
        change = parse_yaml(text, override)
        for part in reversed(key.split(".")):
            change = {part: change}
        values = _merge(values, change)
    kind = values.get("kind", "flow") if isinstance(values, dict) else "flow"
    defaults = model_family(str(kind)).default_recipe(values if isinstance(values, dict) else {})
    return validate(type(defaults), _merge(asdict(defaults), values), name)


def _merge(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merge(base.get(key), value) for key, value in change.items()}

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
    """Read a training config.

    Args:
        name: A YAML file, or the name of a shipped config such as "default". Its key `extends`
            may name another of either kind, whose values it is laid over.
        overrides: Changes such as "denoiser.steps=100".

    Example:
        `load_config("default", ["minutes=30", "data.workers=2"])`
    """
    values = _read(name, Path(), ())
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override}: expected KEY=VALUE, such as minutes=30")
        change = parse_yaml(text, override)
        for part in reversed(key.split(".")):
            change = {part: change}
        values = _merge(values, change)
    defaults = model_family(str(values.get("kind", "flow"))).default_recipe(values)
    return validate(type(defaults), _merge(asdict(defaults), values), name)


def _read(name: str | Path, folder: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    """A config's values over those of the configs that it extends."""
    shipped = {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("*.yaml"))}
    path = folder / name if (folder / name).is_file() else shipped.get(str(name))
    if path is None:
        asked = f"{extending[-1]}: extends {name}" if extending else name
        raise InputError(f"{asked}: no such config file; the shipped ones are {', '.join(shipped)}")
    if any(path.samefile(each) for each in extending):
        raise InputError(f"{path}: extends itself")
    values = parse_yaml(path.read_bytes(), path) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: a config holds keys and values, such as 'minutes: 30'")
    if parent := values.pop("extends", None):
        return _merge(_read(str(parent), path.parent, (*extending, path)), values)
    return values


def _merge(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merge(base.get(key), value) for key, value in change.items()}

"""Results in a few words and one table."""

from typing import Any

from prediff.evaluation.results import HEADLINES

COLUMNS = HEADLINES | {"seconds": "Seconds"}


def describe(results: dict[str, Any]) -> str:
    protocol, data = results["protocol"], results.get("data", {})
    subset = " (a subset)" if data.get("subset") else ""
    units = f", errors in {protocol['units']}" if "units" in protocol else ""
    name, windows = data.get("name", "unnamed data"), results.get("windows")
    return f"Protocol {protocol['name']} on {name}{subset}: {windows} windows{units}"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:#.3g}".rstrip(".")


def markdown_table(results: dict[str, Any]) -> str:
    """Best CRPS first, with the 95% interval of each model's difference from that one."""
    models = sorted(
        results["models"].items(), key=lambda item: (item[1]["crps"] is None, item[1]["crps"])
    )
    rows = [["Model", *COLUMNS.values(), "CRPS above the first"]]
    for name, scores in models:
        interval = scores["differences"].get(models[0][0], {}).get("crps")
        label = f"{name} ({scores['note']})" if "note" in scores else name
        rows.append(
            [
                label,
                *(number(scores[key]) for key in COLUMNS),
                " to ".join(map(number, interval or [])),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)

"""Groups results that can be compared, and fills the page."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.evaluation.leaderboard import published
from prediff.evaluation.results import read_results
from prediff.evaluation.summary import COLUMNS, describe, number
from prediff.plots.scorecard import draw_comparison, draw_scorecard


@dataclass(frozen=True)
class Entry:
    name: str
    file: str
    hardware: str
    scores: dict[str, Any]
    picture: str | None
    results: dict[str, Any]


@dataclass
class Board:
    """Models that were scored by one protocol on the same frames."""

    title: str
    protocol: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)

    @cached_property
    def comparison(self) -> str | None:
        drawn = [
            (entry.name, entry.results, entry.scores) for entry in self.entries if entry.picture
        ]
        return _encoded(draw_comparison(drawn)) if len(drawn) > 1 else None


def write_leaderboard(paths: Sequence[Path], output: Path) -> None:
    boards: dict[str, Board] = {}
    for path in {path.resolve(): path for path in paths}.values():
        results = read_results(path)
        # Without a checksum of its data, a file can be compared with no other.
        data = results.get("data", {}).get("checksum", str(path))
        key = json.dumps([results["protocol"], data], sort_keys=True)
        board = boards.setdefault(key, Board(describe(results), results["protocol"]))
        try:
            board.entries += [_entry(path, results, name) for name in results["models"]]
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path}: a damaged results file ({error!r})") from error
    for board in boards.values():
        board.entries.sort(key=lambda entry: (entry.scores["crps"] is None, entry.scores["crps"]))

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters["number"] = number
    protocols = {board.protocol["name"] for board in boards.values()}
    page = environment.get_template("page.html").render(
        boards=boards.values(),
        columns=COLUMNS,
        published={
            name: (published.COLUMNS[name], rows)
            for name, rows in published.ROWS.items()
            if name in protocols
        },
    )
    with atomic_write(output) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _entry(path: Path, results: dict[str, Any], name: str) -> Entry:
    scores, picture = results["models"][name], None
    scores |= {key: None if scores.get(key) is None else float(scores[key]) for key in COLUMNS}
    if "by_lead" in scores:
        picture = _encoded(draw_scorecard(results, scores))
    return Entry(
        name, path.name, results.get("hardware", "unknown hardware"), scores, picture, results
    )


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=80)
    return base64.b64encode(image.getvalue()).decode()

"""Boards as Markdown, CSV and LaTeX tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from prediff.atomic import atomic_write
from prediff.evaluation.common_task.entries import Submission
from prediff.evaluation.ranking import COLUMNS, RANKED_BY, Board, Cell, counted
from prediff.io.tables import as_text

DIFFERENCE = "Behind the best"
_TOO_WIDE_FOR_A_TERMINAL = ("CSI-M pool4", "CSI-M pool16")


def number(value: float | None) -> str:
    """Three significant digits."""
    return "n/a" if value is None else f"{value:#.3g}".rstrip(".") if value else "0"


def markdown_table(board: Board, narrow: bool = False) -> str:
    """The board with its title and notes. A `narrow` one leaves out the pooled scores."""
    table = _texts(board).drop(columns=[*_TOO_WIDE_FOR_A_TERMINAL] * narrow, errors="ignore")
    return "\n\n".join([board.title, _markdown(table), _notes(board)])


def verification_table(report: dict[str, Any]) -> str:
    """A report of `verify_forecasts`, in JSON's types, as a few lines."""
    columns = [column for column in COLUMNS if column.key in report and "pool" not in column.key]
    rows = [
        {"": name} | {column.label: number(scores[column.key]) for column in columns}
        for name, scores in (("forecast", report), ("persistence", report["persistence"]))
        if scores
    ]
    pending = f"; {report['pending_frames']} more have no radar" * bool(report["pending_frames"])
    size = f"{counted(report['frames'], 'lead')} of {counted(report['forecasts'], 'forecast')}"
    return f"Scored {size}, errors in mm/h{pending}\n\n{_markdown(pd.DataFrame(rows))}"


def submissions_table(entries: Sequence[Submission]) -> str:
    """The entries of a common task, and how each fared."""
    rows = [(str(e.id), e.name, e.task, e.status, number(e.seconds), e.error) for e in entries]
    return _markdown(
        pd.DataFrame(rows, columns=["Entry", "Name", "Task", "Status", "Seconds", "Error"])
    )


def write_tables(boards: Sequence[Board], path: Path) -> None:
    """Write every board in the format of the ending: .csv, .tex or .md."""
    ending = path.suffix.lower()
    if ending == ".csv":
        text = pd.concat(map(_numbers, boards)).to_csv(index=False, lineterminator="\n")
    elif ending == ".tex":
        text = "\n".join(["% prediff_output: table. It needs booktabs.", *map(_latex, boards)])
    else:
        text = "\n\n".join(["<!-- prediff_output: table -->", *map(markdown_table, boards)]) + "\n"
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _texts(board: Board) -> pd.DataFrame:
    rows = []
    for entry in board.entries:
        row = {
            "Model": f"{entry.name} ({entry.note})" if entry.note else entry.name,
            "Members": str(entry.scores.get("members", "n/a")),
        }
        for column in board.columns:
            row[column.label] = number(entry.cell(column.key).value)
            if column == board.ranked_by:
                row[DIFFERENCE] = _with_interval(board.behind_best(entry))
        rows.append(row)
    return pd.DataFrame(rows)


def _with_interval(cell: Cell) -> str:
    ends = f" ({' to '.join(map(number, cell.interval))})" if cell.interval else ""
    return number(cell.value) + ends


def _notes(board: Board) -> str:
    blanks = dict.fromkeys(
        f" {column.label} is n/a: {cell.why}."
        for column in board.columns
        for cell in (entry.cell(column.key) for entry in board.entries)
        if cell.value is None
    )
    score = "the plain CRPS" if board.ranked_by.key == RANKED_BY else board.ranked_by.label
    return f"Ranked by {score}. {board.about_intervals}{''.join(blanks)}"


def _markdown(table: pd.DataFrame) -> str:
    rows = [list(table.columns), *table.map(lambda text: text.replace("|", r"\|")).to_numpy()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)


def _latex(board: Board) -> str:
    table = _texts(board)
    caption = f"{board.title}. {_notes(board)}".translate(_LATEX)
    # Braces keep a name that begins with [ or * from being read as an option of the line break.
    table = table.map(lambda text: text.translate(_LATEX)).assign(
        Model=lambda t: "{" + t.Model + "}"
    )
    return table.rename(columns=lambda label: label.translate(_LATEX)).to_latex(
        index=False, caption=caption, column_format="l" + "r" * (len(table.columns) - 1)
    )


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _numbers(board: Board) -> pd.DataFrame:
    """Every score that is one number, unrounded."""
    rows = []
    for entry in board.entries:
        results, scores = entry.results, entry.scores
        row = {
            "protocol": as_text(results["protocol"]["name"]),
            "data": as_text(results.get("data", {}).get("name", "")),
            "events": entry.events,
            "windows": results.get("windows"),
            "model": as_text(entry.name),
            "subset": results.get("data", {}).get("subset"),
            "note": as_text(entry.note),
        }
        cells = {column.key: entry.cell(column.key) for column in board.columns}
        for key, cell in ({"behind_best": board.behind_best(entry)} | cells).items():
            row[key] = cell.value
            if cell.interval:
                row[f"{key}_low"], row[f"{key}_high"] = cell.interval
        rows.append(row | {k: v for k, v in scores.items() if isinstance(v, int | float)})
    return pd.DataFrame(rows)

"""A contest's folder: its SQLite queue, and a copy of each entry's files."""

import shutil
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path

from prediff.atomic import atomic_folder
from prediff.errors import InputError

APPLICATION_ID = int.from_bytes(b"PDF1")  # marks the SQLite file as a queue of this layout
MOST_ATTEMPTS = 3
LONGEST_NAME = 80
_SCHEMA = """CREATE TABLE entries (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, task TEXT NOT NULL,
    source TEXT NOT NULL, function TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued', error TEXT NOT NULL DEFAULT '', seconds REAL,
    attempts INTEGER NOT NULL DEFAULT 0, submitted TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
)"""


class Status(StrEnum):
    """Where an entry stands."""

    QUEUED = "queued"
    RUNNING = "running"
    SCORED = "scored"
    CRASHED = "crashed"
    INVALID = "invalid"
    TIMED_OUT = "timed out"
    OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class Submission:
    """One row of the queue.

    Attributes:
        source: Its Python file or folder of forecasts, relative to the contest's folder.
        function: The function in that file; empty for saved forecasts.
        seconds: The time that its process took.
    """

    id: int
    name: str
    task: str
    source: str
    function: str
    status: str
    error: str
    seconds: float | None


_COLUMNS = ", ".join(field.name for field in fields(Submission))


class Queue:
    """The entries of one contest. Any number of processes may submit at once.

    Example:
        `Queue(Path("contest")).submit("advection", "mine.py:forecast", "storms-1")`
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "queue.sqlite"

    def submit(self, name: str, entry: str, task: str) -> Submission:
        """Queue a copy of `file.py[:function]` or of a folder of saved forecasts."""
        name, task = _checked("name", name), _checked("task", task)
        files, function = _files_of(entry)
        home = Path("entries", uuid.uuid4().hex[:12], "forecasts" * (not function))
        source = (home / files[0].name if function else home).as_posix()
        self._refuse_repeat(self.all(), name, task)
        try:
            with atomic_folder(self.folder / home) as copy:
                copy.mkdir()
                for file in files:
                    shutil.copyfile(file, copy / file.name)
            with self._transaction() as database:
                self._refuse_repeat(_select(database), name, task)
                row = database.execute(
                    "INSERT INTO entries (name, task, source, function) VALUES (?, ?, ?, ?)",
                    (name, task, source, function),
                )
                return _select(database, "id = ?", row.lastrowid)[0]
        except BaseException:
            shutil.rmtree(self.folder.joinpath(*home.parts[:2]), ignore_errors=True)
            raise

    def all(self) -> list[Submission]:
        """Every entry, oldest first."""
        if not self.path.exists():
            return []
        with self._transaction() as database:
            return _select(database)

    def claim(self, tasks: Collection[str]) -> Submission | None:
        """Mark the oldest queued entry of these tasks as running, and return it."""
        with self._transaction() as database:
            for entry in _select(database, "status = ?", Status.QUEUED):
                if entry.task in tasks:
                    database.execute(
                        "UPDATE entries SET status = ?, attempts = attempts + 1 WHERE id = ?",
                        (Status.RUNNING, entry.id),
                    )
                    return entry
        return None

    def settle(
        self, entry: Submission, status: Status, error: str = "", seconds: float | None = None
    ) -> None:
        """Record how a run ended."""
        with self._transaction() as database:
            database.execute(
                "UPDATE entries SET status = ?, error = ?, seconds = ?, attempts = 0 WHERE id = ?",
                (status, error, seconds, entry.id),
            )

    def recover(self) -> None:
        """Queue again what a killed referee was running, unless that keeps happening."""
        error = f"the referee died {MOST_ATTEMPTS} times while it ran"
        with self._transaction() as database:
            database.execute(
                "UPDATE entries SET status = ?, error = ? WHERE status = ? AND attempts >= ?",
                (Status.CRASHED, error, Status.RUNNING, MOST_ATTEMPTS),
            )
            database.execute(
                "UPDATE entries SET status = ? WHERE status = ?", (Status.QUEUED, Status.RUNNING)
            )

    def _refuse_repeat(self, entries: list[Submission], name: str, task: str) -> None:
        alive = (Status.QUEUED, Status.RUNNING, Status.SCORED)
        if any((e.name, e.task) == (name, task) and e.status in alive for e in entries):
            raise InputError(
                f"{self.folder}: {task} has an entry named {name}; choose another name"
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    database.execute(_SCHEMA)
                    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                    raise InputError(f"{self.path}: is another program's database")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{self.path}: cannot be used as a queue ({error})") from error


def _select(database: sqlite3.Connection, where: str = "1", *values: object) -> list[Submission]:
    rows = database.execute(f"SELECT {_COLUMNS} FROM entries WHERE {where} ORDER BY id", values)
    return [Submission(*row) for row in rows]


def _checked(what: str, text: str) -> str:
    if not (0 < len(text := text.strip()) <= LONGEST_NAME and text.isprintable()):
        raise InputError(f"the {what} must be 1 to {LONGEST_NAME} printable characters")
    return text


def _files_of(entry: str) -> tuple[list[Path], str]:
    """The files to copy, and the name of the function if there is one."""
    if Path(entry).is_dir():
        from prediff.evaluation.exchange import forecast_files

        return forecast_files(Path(entry)), ""
    file, _, function = (entry, "", "forecast") if entry.endswith(".py") else entry.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise InputError(f"{entry}: give FILE.py, FILE.py:FUNCTION or a folder of saved forecasts")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    return [Path(file)], function

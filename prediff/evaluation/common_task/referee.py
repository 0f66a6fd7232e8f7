"""Runs the queued entries one at a time, and keeps the leaderboard up to date."""

import logging
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from prediff.errors import InputError
from prediff.evaluation.common_task.entries import Queue, Status, Submission
from prediff.evaluation.common_task.process import EntryFailure, Limits, started
from prediff.evaluation.evaluator import run
from prediff.evaluation.journal import journal_folder
from prediff.evaluation.leaderboard.page import write_leaderboard
from prediff.evaluation.request import Candidate, InvalidForecast
from prediff.evaluation.results import Scoring
from prediff.evaluation.task import Task
from prediff.io.destination import check_output

logger = logging.getLogger(__name__)
WATCH_SECONDS = 2


@dataclass(frozen=True)
class Referee:
    """Scores the entries of one contest.

    Attributes:
        tasks: The tasks by the names that entries give. Their windows must be disjoint.
        board: The leaderboard's file.
        overwrite: Replace `board` even if it is no leaderboard.
    """

    queue: Queue
    tasks: Mapping[str, Task]
    board: Path
    scoring: Scoring
    limits: Limits
    overwrite: bool = False

    def work(self, watch: bool = False) -> None:
        """Run entries until none is queued, or with `watch` for ever."""
        self.queue.all()  # Refuses a foreign database before anything is written.
        try:
            lock = FileLock(self.queue.folder / "referee.lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"{self.queue.folder}: another referee is at work") from error
        except OSError as error:
            raise InputError(
                f"{self.queue.folder}: cannot be written ({error.strerror})"
            ) from error
        with lock:
            self.queue.recover()
            shown = None
            while True:
                if entry := self.queue.claim(self.tasks):
                    self._judge(entry)
                if (entries := self.queue.all()) != shown:
                    scored = [self._results(e) for e in entries if e.status == Status.SCORED]
                    write_leaderboard(scored, self.board, self.overwrite, shown := entries)
                if not entry and not watch:
                    return
                time.sleep(0 if entry else WATCH_SECONDS)

    def _judge(self, entry: Submission) -> None:
        task, results, process = self.tasks[entry.task], self._results(entry), None
        status, error = Status.SCORED, ""
        # A run that was cut off begins again, so that the time limit covers all of it.
        shutil.rmtree(journal_folder(results), ignore_errors=True)
        try:
            check_output(results, "results")
            results.parent.mkdir(exist_ok=True)
            source, log = self.queue.folder / entry.source, results.with_suffix(".log")
            with started(entry, source, task, self.limits, log) as process:
                about = {"model": entry.name}
                candidate = Candidate(entry.name, process.predict, about, bool(entry.function))
                # Example maps would publish the truth of a window.
                run(task, [candidate], results, replace(self.scoring, maps=False))
        except EntryFailure as failure:
            status, error = failure.status, str(failure)
        except InvalidForecast as failure:
            status, error = Status.INVALID, str(failure)
        except InputError, KeyboardInterrupt, SystemExit:  # These are not the entry's doing.
            self.queue.settle(entry, Status.QUEUED)
            raise
        finally:
            shutil.rmtree(journal_folder(results), ignore_errors=True)
        error = " ".join("".join(c if c.isprintable() else " " for c in error).split())
        error = error.removeprefix(f"{entry.name}: ")
        self.queue.settle(entry, status, error, process.seconds if process else None)
        logger.info("%s: %s%s", entry.name, status, f" ({error})" * bool(error))

    def _results(self, entry: Submission) -> Path:
        return self.queue.folder / "results" / f"entry-{entry.id}.json"

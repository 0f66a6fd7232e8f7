"""`prediff submit` and `prediff referee`."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from prediff.cli import evaluate, options
from prediff.cli.reading import reads_radar
from prediff.errors import InputError

logger = logging.getLogger(__name__)
app = Typer()
DEFAULT_TASK = "storms-1"
Contest = Annotated[Path, Argument(help="The contest's folder, which holds its queue.")]


@app.command()
def submit(
    contest: Contest,
    entry: Annotated[
        str, Argument(help="FILE.py, FILE.py:FUNCTION, or a folder of saved forecasts.")
    ],
    name: Annotated[str, Option(help="The entry's name on the leaderboard.")],
    task: Annotated[str, Option(help="One of the referee's tasks.")] = DEFAULT_TASK,
) -> None:
    """Queue an entry for prediff referee. Its files are copied, and nothing is run."""
    from prediff.evaluation.common_task.entries import Queue

    print(f"Queued {name} for {task} as entry {Queue(contest).submit(name, entry, task).id}.")


@app.command()
@reads_radar
def referee(
    contest: Contest,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The HTML page.", show_default="CONTEST/leaderboard.html"),
    ] = None,
    task: Annotated[
        list[str] | None,
        Option(
            help="storms-1, or NAME=FOLDER for radar or SEVIR; repeat for more.",
            show_default=DEFAULT_TASK,
        ),
    ] = None,
    time_limit: Annotated[float, Option(help="Seconds for all forecasts of one entry.")] = 600,
    memory_limit: Annotated[float, Option(help="Gigabytes for one entry.")] = 4,
    watch: Annotated[bool, Option("--watch", help="Keep waiting for new entries.")] = False,
    status: Annotated[bool, Option("--status", help="Run nothing; list the entries.")] = False,
    secret_seed: evaluate.SecretSeed = None,
    members: evaluate.Members = 20,
    seed: options.Seed = 0,
    protocol: evaluate.Protocol = None,
    lead: evaluate.Lead = 60,
    starts: evaluate.Starts = 3,
    limit: evaluate.Limit = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score the queued entries, each in its own process, and rebuild the leaderboard."""
    from prediff.evaluation.common_task.entries import Queue, Status
    from prediff.evaluation.tables import submissions_table
    from prediff.io.destination import check_output

    queue = Queue(contest)
    if not (watch or queue.path.exists()):
        raise InputError(f"{contest}: holds no queue; add an entry with prediff submit")
    if not status:
        if os.name != "posix":
            raise InputError("the referee needs Linux or macOS")
        from prediff.evaluation.common_task.process import Limits
        from prediff.evaluation.common_task.referee import Referee
        from prediff.evaluation.protocols import open_task
        from prediff.evaluation.results import Scoring

        board, limits = output or contest / "leaderboard.html", Limits(time_limit, memory_limit)
        check_output(board, "leaderboard", overwrite=overwrite)
        chosen: dict[str, Any] = reading | {
            "lead": lead,
            "starts": starts,
            "limit": limit,
            "secret_seed": secret_seed,
        }
        tasks = {
            name: open_task(data, protocol, windows="disjoint", **chosen)
            for name, data in map(_named_data, task or [DEFAULT_TASK])
        }
        Referee(queue, tasks, board, Scoring(members, seed), limits, overwrite).work(watch)
        logger.info("wrote %s", board)
        for name in {each.task for each in queue.all() if each.status == Status.QUEUED} - {*tasks}:
            logger.warning("entries for %s stay queued; give --task %s=FOLDER", name, name)
    print(submissions_table(queue.all()))


def _named_data(text: str) -> tuple[str, str]:
    """A task without a name takes that of its folder."""
    name, _, data = text.partition("=")
    return (name, data) if data and not Path(text).exists() else (Path(text).resolve().name, text)

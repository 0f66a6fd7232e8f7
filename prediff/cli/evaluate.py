"""`prediff evaluate` and `prediff leaderboard`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.errors import InputError

if TYPE_CHECKING:
    from prediff.evaluation.task import Task

logger = logging.getLogger(__name__)
app = Typer()
DEFAULT_MODELS = ["default", "extrapolation", "persistence"]


@app.command()
def evaluate(
    data: Annotated[
        list[Path], Argument(help="Radar files or folders, a SEVIR folder, or the suite storms-1.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The JSON results file to write.")],
    protocol: Annotated[
        Literal["radar", "sevir", "sevir-lr"], Option(help="How windows are cut and scored.")
    ] = "radar",
    model: Annotated[
        list[str] | None,
        Option(
            help="A baseline, a model or module:function; repeat for more.",
            show_default=", ".join(DEFAULT_MODELS),
        ),
    ] = None,
    forecasts: Annotated[
        list[Path] | None, Option(help="A folder of saved forecasts to score; repeat for more.")
    ] = None,
    members: Annotated[int, Option(min=1, max=1000, help="Ensemble members.")] = 20,
    limit: Annotated[
        int | None, Option(min=1, help="Score only the first so many windows.")
    ] = None,
    seed: options.Seed = 0,
    lead: Annotated[float, Option(min=1, max=360, help="Minutes ahead, for radar.")] = 60,
    starts: Annotated[int, Option(min=1, help="Windows in each event, for radar.")] = 3,
    split: options.Split = "test",
    secret_seed: Annotated[
        str | None, Option(envvar="PREDIFF_SECRET_SEED", help="Draws the storms of the suite.")
    ] = None,
    contexts: Annotated[
        bool,
        Option("--contexts", help="Score nothing; write each window's context into the folder -o."),
    ] = False,
    units: options.Units = None,
    variable: options.Variable = None,
    device: options.Device = "auto",
) -> None:
    """Score models on the same windows and pixels. An interrupted run resumes when repeated."""
    from prediff.evaluation import candidates, evaluator, radar, sevir, suite
    from prediff.io.readers.files import existing_paths

    if [str(path) for path in data] == [suite.SUITE]:
        if not secret_seed:
            raise InputError(f"{suite.SUITE}: give --secret-seed or set PREDIFF_SECRET_SEED")
        task = suite.suite_task(secret_seed)
    elif protocol == "radar":
        task = radar.radar_task(data, lead=lead, starts=starts, units=units, variable=variable)
    else:
        task = sevir.sevir_task(existing_paths(data), protocol, split)
    task = task.limited(limit)
    if contexts:
        _write_contexts(task, output)
        return
    options.check_suffix(output, ".json")
    names = dict.fromkeys(model or ([] if forecasts else DEFAULT_MODELS))
    entered = [candidates.load_candidate(name, task.quantity, device) for name in names]
    entered += map(candidates.saved_forecasts, forecasts or [])
    if results := evaluator.evaluate(task, entered, output, members=members, seed=seed):
        _print_table(results)


@app.command()
def leaderboard(
    results: Annotated[list[Path], Argument(help="Results files of prediff evaluate.")],
    output: Annotated[Path, Option("--output", "-o", help="The HTML page to write.")],
) -> None:
    """Make one self-contained page that compares the models in results files."""
    from prediff.evaluation.leaderboard.page import write_leaderboard

    options.check_suffix(output, ".html")
    write_leaderboard(results, output)
    logger.info("wrote %s", output)


def _write_contexts(task: "Task", folder: Path) -> None:
    from prediff.atomic import atomic_write

    for event in task.events:
        for window in event.windows():
            with atomic_write(folder / f"{window.id}.nc") as path:
                window.context.to_dataset(name="context").assign_attrs(
                    leads=len(window.truth)
                ).to_netcdf(path)
    logger.info("wrote %d contexts to %s", len(task.window_ids), folder)


def _print_table(results: dict[str, Any]) -> None:
    from prediff.evaluation.summary import describe, markdown_table

    print(describe(results), markdown_table(results), sep="\n\n")

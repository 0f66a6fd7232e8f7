"""`prediff evaluate` and `prediff leaderboard`."""

import logging
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.errors import InputError

if TYPE_CHECKING:
    from prediff.evaluation.evaluator import Shard
    from prediff.evaluation.task import Task
    from prediff_guidance import Constraint

logger = logging.getLogger(__name__)
app = Typer()
WINDOWS, GUIDANCE = "Windows", "Guidance"
# Processes wait for each other at the end, and one shard may take days longer than another.
LONGEST_WAIT = timedelta(days=20)

Protocol = Annotated[
    Literal["radar", "sevir", "sevir-lr", "enso", "nbody"] | None,
    Option(
        help="How windows are cut and scored.", show_default="by the data", rich_help_panel=WINDOWS
    ),
]
Members = Annotated[int, Option(min=1, max=1000, help="Every ensemble must have so many members.")]
Lead = Annotated[
    float, Option(min=1, max=360, help="Minutes ahead, for radar.", rich_help_panel=WINDOWS)
]
Starts = Annotated[
    int, Option(min=1, help="Windows in each event, for radar.", rich_help_panel=WINDOWS)
]
Limit = Annotated[
    int | None, Option(min=1, help="Score only the first so many windows.", rich_help_panel=WINDOWS)
]
SecretSeed = Annotated[
    str | None, Option(envvar="PREDIFF_SECRET_SEED", help="Draws the storms of storms-1.")
]


@app.command()
@reads_radar
def evaluate(
    data: Annotated[
        list[Path], Argument(help="Radar files or folders, a SEVIR folder, storms-1, or SST.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The JSON results file to write.")],
    model: Annotated[
        list[str] | None,
        Option(
            help="A baseline, a model or module:function; repeat for more.",
            show_default="default, extrapolation, persistence",
        ),
    ] = None,
    forecasts: Annotated[
        list[Path] | None, Option(help="A folder of saved forecasts to score; repeat for more.")
    ] = None,
    contexts: Annotated[
        bool,
        Option("--contexts", help="Score nothing; write each window's context into the folder -o."),
    ] = False,
    table: Annotated[
        list[Path] | None, Option(help="Also write the table as .csv, .tex or .md; repeatable.")
    ] = None,
    members: Members = 20,
    seed: options.Seed = 0,
    fvd: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="A feature network, for the Frechet video distance."),
    ] = None,
    protocol: Protocol = None,
    lead: Lead = 60,
    starts: Starts = 3,
    split: options.Split = "test",
    test_year: Annotated[
        int | None,
        Option(help="The first year of enso's test.", show_default="1980", rich_help_panel=WINDOWS),
    ] = None,
    date: Annotated[
        list[str] | None,
        Option(help="Use only this date (UTC); repeat for more.", rich_help_panel=WINDOWS),
    ] = None,
    windows: Annotated[
        Literal["all", "disjoint"] | None,
        Option(
            help="disjoint keeps only windows whose context reveals no other's truth.",
            show_default="disjoint with --contexts or --forecasts, else all",
            rich_help_panel=WINDOWS,
        ),
    ] = None,
    limit: Limit = None,
    secret_seed: SecretSeed = None,
    sigma: Annotated[
        float | None,
        Option(help="Also score each model guided to this mean rain.", rich_help_panel=GUIDANCE),
    ] = None,
    constraints: Annotated[
        Path | None,
        Option(help="Also score each model guided by this YAML file.", rich_help_panel=GUIDANCE),
    ] = None,
    method: Annotated[
        Literal["noise", "transition", "prediff"] | None,
        Option(help="As for prediff scenario.", rich_help_panel=GUIDANCE),
    ] = None,
    gradient: Annotated[
        Literal["denoiser", "alignment"],
        Option(help="As for prediff scenario.", rich_help_panel=GUIDANCE),
    ] = "denoiser",
    sampler: options.Sampler = None,
    sampling_steps: options.SamplingSteps = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score models on the same windows and pixels. An interrupted run resumes when repeated."""
    from prediff.io.destination import check_output

    if not contexts:
        for path, kind in [(output, "results"), *((path, "table") for path in table or [])]:
            check_output(path, kind, [*data, *filter(None, [constraints])], overwrite)

    from prediff.evaluation import candidates, evaluator, exchange, ranking, tables
    from prediff.evaluation.protocols import open_task
    from prediff.evaluation.results import Scoring
    from prediff.evaluation.tally import FeatureNetwork

    reading |= {} if test_year is None else {"test_year": test_year}
    windows = windows or ("disjoint" if contexts or forecasts else "all")
    task = open_task(
        data,
        protocol,
        lead=lead,
        starts=starts,
        split=split,
        dates=date,
        secret_seed=secret_seed,
        windows=windows,
        limit=limit,
        **reading,
    )
    if contexts:
        _write_contexts(task, output, data, overwrite)
        return
    names = list(dict.fromkeys(model or ([] if forecasts else candidates.default_models(task))))
    if fvd or any(map(candidates.FUNCTION_NAME.fullmatch, names)):
        sys.path.insert(0, str(Path.cwd()))
    features = FeatureNetwork.of(fvd) if fvd else None
    shard, device = _join_processes(device)
    wanted = _constraints(sigma, constraints)
    guidance = candidates.Guidance.of(wanted, method, gradient)
    loading = {"sampler": sampler, "sampling_steps": sampling_steps, "device": device}
    entered = candidates.load_candidates(names, task.quantity, guidance, task.experiment, **loading)
    for folder in forecasts or []:
        entered.append(exchange.saved_forecasts(folder, task.protocol["name"], task.window_ids))
    scoring = Scoring(members, seed, features=features)
    if results := evaluator.run(task, entered, output, scoring, shard):
        boards = ranking.make_boards([(output.name, results)])
        for path in table or []:
            tables.write_tables(boards, path)
        print(tables.markdown_table(boards[0], narrow=True))


@app.command()
def leaderboard(
    results: Annotated[list[Path], Argument(help="Results files of prediff evaluate.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The HTML page to write, or a .csv, .tex or .md table.")
    ],
    overwrite: options.Overwrite = False,
) -> None:
    """Rank the models of results files, on one self-contained page or in a table."""
    from prediff.io.destination import ENDINGS, check_output

    if output.suffix.lower() in ENDINGS["table"]:
        from prediff.evaluation.ranking import read_boards
        from prediff.evaluation.tables import write_tables

        check_output(output, "table", results, overwrite)
        write_tables(read_boards(results), output)
    else:
        from prediff.evaluation.leaderboard.page import write_leaderboard

        write_leaderboard(results, output, overwrite)
    logger.info("wrote %s", output)


def _write_contexts(task: Task, folder: Path, data: list[Path], overwrite: bool) -> None:
    from prediff.evaluation.exchange import write_contexts

    if task.disjoint().window_ids != task.window_ids:
        logger.warning("some contexts reveal the truth of others; do not use them in a contest")
    logger.info("wrote %d contexts to %s", write_contexts(task, folder, data, overwrite), folder)


def _constraints(sigma: float | None, file: Path | None) -> list[Constraint] | None:
    import prediff

    if file and sigma is not None:
        raise InputError("give --sigma or --constraints, not both")
    if sigma is not None and not abs(sigma) < float("inf"):
        raise InputError(f"--sigma must be a finite number, not {sigma}")
    if sigma is not None:
        return [prediff.MeanIntensity(sigma=sigma)]
    return prediff.load_constraints(file) if file else None


def _join_processes(device: str) -> tuple[Shard, str]:
    """This process's share of the work under `accelerate launch`, and its own device."""
    import torch
    from accelerate import PartialState

    from prediff.evaluation.evaluator import Shard

    state = PartialState(cpu=not torch.cuda.is_available(), timeout=LONGEST_WAIT)
    if state.num_processes > 1 and device in ("auto", "cuda"):
        device = str(state.device)
    return Shard(state.process_index, state.num_processes, state.wait_for_everyone), device

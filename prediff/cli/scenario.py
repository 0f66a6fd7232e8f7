"""`prediff scenario`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option, Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.errors import InputError, UnmetRequest
from prediff.io.destination import check_output

if TYPE_CHECKING:
    from collections.abc import Callable

    import xarray as xr

    from prediff_guidance import Constraint

logger = logging.getLogger(__name__)
app = Typer()
LADDER_SIGMAS, LADDER_MEMBERS = (-4, -2, 0, 2, 4), 3


def _request(text: str, **settings: Any) -> Any:
    return Option(help=text, rich_help_panel="The request", **settings)


@app.command()
@reads_radar
@options.runs_model
def scenario(
    inputs: options.Inputs,
    output: options.DatasetOutput,
    total: Annotated[
        float | None, _request("Depth of rain in mm over the lead, averaged over the area.")
    ] = None,
    mean_rate: Annotated[float | None, _request("Mean rain in mm/h.")] = None,
    sigma: Annotated[
        float | None, _request("Standard deviations above the unguided ensemble's mean.")
    ] = None,
    chance: Annotated[
        float | None, _request("The amount that has this probability, such as 0.001.")
    ] = None,
    measure: Annotated[
        Literal["total", "mean", "peak"] | None,
        _request("What --chance or --sigma is of.", show_default="total for --chance, else mean"),
    ] = None,
    constraints: Annotated[Path | None, _request("A YAML file of constraints.")] = None,
    region: Annotated[
        str | None,
        _request("XMIN,YMIN,XMAX,YMAX in the grid's coordinates, or a file of one or more areas."),
    ] = None,
    probability: Annotated[
        bool, Option(help="Estimate the request's probability, for 100 to 300 more members.")
    ] = True,
    picture: Annotated[
        Path | None, Option(help="Also draw a member with and without guidance, and the chances.")
    ] = None,
    ladder: Annotated[
        Path | None, Option(help="Also draw the scenarios from -4 to +4 sigma into this picture.")
    ] = None,
    method: Annotated[
        Literal["noise", "transition", "prediff"] | None,
        Option(help="How to guide.", show_default="noise, if the sampler has one step"),
    ] = None,
    gradient: Annotated[
        Literal["denoiser", "alignment"],
        Option(help="The network that shows the way; alignment serves means and totals."),
    ] = "denoiser",
    members: options.Members = 20,
    lead: options.Lead = 60,
    at: options.At = None,
    max_age: options.MaxAge = None,
    seed: options.Seed = 0,
    model: Annotated[str, Option(help="default, or a model folder.")] = "default",
    overwrite: options.Overwrite = False,
    *,
    running: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Make members that meet a request, such as an extreme total, and say how likely it is."""
    if [total, mean_rate, sigma, chance, constraints].count(None) != 4:
        raise InputError(
            "give exactly one of --total, --mean-rate, --sigma, --chance and --constraints"
        )
    if measure and sigma is None and chance is None:
        raise InputError("--measure goes with --chance or --sigma")
    check_output(output, "scenario", inputs, overwrite)
    for path in filter(None, (picture, ladder)):
        check_output(path, "picture", inputs, overwrite)
    if picture and ladder and picture.resolve() == ladder.resolve():
        raise InputError(f"{picture}: --picture and --ladder need a file each")
    from prediff.io.forecast_file import open_forecast
    from prediff.io.scenario_text import summarise
    from prediff.io.series import open_grid
    from prediff.nowcast.nowcaster import Nowcaster
    from prediff.scenarios.requests import split_requests
    from prediff.scenarios.stream import check_request_size, vil_as_rain

    vil = reading.get("units", "").lower() == "vil"
    if vil:  # The codes are read as they stand.
        reading = reading | {"units": "mm/h"}
    by_default = "total" if total is not None or (chance is not None and not vil) else "mean"
    goal = {"target": mean_rate if total is None else total, "sigma": sigma, "chance": chance}
    wanted = _constraints(constraints, measure or by_default, goal, region)
    check_request_size(split_requests(wanted, vil), open_grid(inputs, at=at, **reading), inputs[0])
    nowcaster = Nowcaster.from_pretrained(model, **running)
    radar = options.open_context(nowcaster, inputs, max_age, at=at, **reading)
    output = options.with_time(output, radar)
    check_output(output, "scenario", inputs, overwrite)
    how: dict[str, Any] = {"method": method, "gradient": gradient, "units": "vil" if vil else None}
    stream = nowcaster.stream(
        radar, members, lead, seed, guidance=wanted, probability=probability, **how
    )
    stream.save(output, overwrite=overwrite)
    logger.info("wrote %s (%s)", output, stream)
    with open_forecast(output) as written:
        print(summarise(written))
        if picture:
            from prediff.plots.scenario import plot_scenario

            unguided = nowcaster.forecast(vil_as_rain(radar) if vil else radar, 1, lead, seed)
            plot_scenario(written, unguided, picture, overwrite=overwrite)
    if ladder:
        from prediff.plots.ladder import plot_ladder

        def rung(constraint: Constraint) -> xr.Dataset:
            count = min(members, LADDER_MEMBERS)
            return nowcaster.forecast(
                radar, count, lead, seed, guidance=constraint, probability=False, **how
            )

        plot_ladder(_rungs(wanted[0], rung), ladder, overwrite=overwrite)


def _constraints(
    file: Path | None, measure: str, goal: dict[str, Any], region: str | None
) -> list[Constraint]:
    """`region` serves the constraints that have none of their own."""
    from prediff.scenarios.constraint_file import load_constraints, parse_region
    from prediff_guidance import ConstraintError, MeanIntensity, Peak, Total

    kinds: dict[str, Any] = {"total": Total, "mean": MeanIntensity, "peak": Peak}
    try:
        wanted = load_constraints(file) if file else [kinds[measure](**goal)]
    except ConstraintError as error:
        raise InputError(str(error)) from error
    place = parse_region(region) if region else None
    return [replace(each, region=place) if each.region is None else each for each in wanted]


def _rungs(
    constraint: Constraint, make: Callable[[Constraint], xr.Dataset]
) -> dict[str, xr.Dataset | None]:
    from prediff_guidance.constraint import GOAL_FIELDS

    rungs: dict[str, xr.Dataset | None] = {}
    for count in LADDER_SIGMAS:
        goal: dict[str, Any] = dict.fromkeys(GOAL_FIELDS) | {"sigma": count}
        try:
            rungs[f"{count:+d} sigma"] = make(replace(constraint, **goal))
        except UnmetRequest:
            rungs[f"{count:+d} sigma"] = None
    return rungs

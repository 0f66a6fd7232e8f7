"""`prediff scenario`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option, Typer

from prediff.cli import options
from prediff.errors import InputError

if TYPE_CHECKING:
    from prediff_guidance import Constraint

logger = logging.getLogger(__name__)
app = Typer()
LADDER_SIGMAS, LADDER_MEMBERS = (-4, -2, 0, 2, 4), 3


@app.command()
def scenario(
    inputs: options.Inputs,
    output: options.DatasetOutput,
    sigma: Annotated[
        float | None, Option(help="Mean rain, in standard deviations above the unguided mean.")
    ] = None,
    mean_rate: Annotated[float | None, Option(help="Mean rain in mm/h.")] = None,
    total: Annotated[
        float | None, Option(help="Depth of rain in mm over the lead, averaged over the area.")
    ] = None,
    constraints: Annotated[Path | None, Option(help="A YAML file of constraints.")] = None,
    region: Annotated[
        str | None, Option(help="XMIN,YMIN,XMAX,YMAX in the grid's coordinates, or a GeoJSON file.")
    ] = None,
    ladder: Annotated[
        Path | None, Option(help="Also draw the scenarios from -4 to +4 sigma into this PNG file.")
    ] = None,
    gradient: Annotated[
        Literal["denoiser", "alignment"], Option(help="alignment is faster, for means and totals.")
    ] = "denoiser",
    members: options.Members = 20,
    lead: options.Lead = 60,
    at: options.At = None,
    seed: options.Seed = 0,
    model: Annotated[str, Option(help="default, or a model folder.")] = "default",
    threshold: Annotated[list[float] | None, Option(hidden=True)] = None,
    batch_size: options.BatchSize = None,
    units: options.Units = None,
    variable: options.Variable = None,
    zr: options.ZR = (200, 1.6),
    importer: options.Importer = None,
    step: options.Step = None,
    pixel_km: options.PixelKm = 1,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    sampler: options.Sampler = None,
) -> None:
    """Make members that meet a request, such as an extreme total, and still look like weather."""
    if [sigma, mean_rate, total, constraints].count(None) != 3:
        raise InputError("give exactly one of --sigma, --mean-rate, --total and --constraints")
    import xarray as xr

    from prediff.io.forecast_file import open_forecast
    from prediff.nowcast.nowcaster import Nowcaster
    from prediff.scenarios.report import summarise

    options.check_output(output, inputs)
    if ladder:
        options.check_suffix(ladder, ".png")
    if threshold:
        logger.warning(
            "--threshold has no effect: guided members are not a forecast and give no probabilities"
        )
    wanted = _constraints(sigma, mean_rate, total, constraints, region)
    nowcaster = Nowcaster.from_pretrained(
        model, device=device, precision=precision, sampler=sampler, batch_size=batch_size
    )
    radar = options.open_context(
        nowcaster,
        inputs,
        at=at,
        units=units,
        variable=variable,
        zr=zr,
        importer=importer,
        step=step,
        pixel_km=pixel_km,
    )
    nowcaster.stream(radar, members, lead, seed, guidance=wanted, gradient=gradient).save(output)
    with open_forecast(output) as written:
        print(summarise(written))
    if ladder:
        from prediff.plots.ladder import plot_ladder

        rungs: dict[str, xr.Dataset | None] = {}
        for count in LADDER_SIGMAS:
            rung = replace(wanted[0], target=None, at_least=None, at_most=None, sigma=count)
            try:
                rungs[f"{count:+d} sigma"] = nowcaster.forecast(
                    radar,
                    min(members, LADDER_MEMBERS),
                    lead,
                    seed,
                    guidance=rung,
                    gradient=gradient,
                )
            except InputError:
                rungs[f"{count:+d} sigma"] = None
        plot_ladder(rungs, ladder)


def _constraints(
    sigma: float | None,
    mean_rate: float | None,
    total: float | None,
    file: Path | None,
    region: str | None,
) -> list["Constraint"]:
    """`region` serves the constraints that have none of their own."""
    from prediff.scenarios.constraint_file import load_constraints, parse_region
    from prediff_guidance import ConstraintError, MeanIntensity, Total

    try:
        if file:
            wanted = load_constraints(file)
        else:
            wanted = [MeanIntensity(mean_rate, sigma=sigma) if total is None else Total(total)]
    except ConstraintError as error:
        raise InputError(str(error)) from error
    place = parse_region(region) if region else None
    return [replace(each, region=place) if each.region is None else each for each in wanted]

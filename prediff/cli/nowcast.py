"""`prediff nowcast`."""

import logging
from typing import Annotated

from typer import Option

from prediff.cli import options

logger = logging.getLogger(__name__)


def nowcast(
    inputs: options.Inputs,
    output: options.NetcdfOutput,
    members: options.Members = 20,
    lead: options.Lead = 60,
    at: options.At = None,
    seed: options.Seed = 0,
    model: options.Model = "default",
    threshold: Annotated[
        list[float] | None,
        Option(
            help="A rate in mm/h to give probabilities for; repeat for more.",
            show_default="0.1, 1, 5, 10",
        ),
    ] = None,
    batch_size: options.BatchSize = None,
    units: options.Units = None,
    variable: options.Variable = None,
    zr: options.ZR = (200, 1.6),
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    sampler: options.Sampler = "distilled",
) -> None:
    """Forecast rain from the latest radar frames, as an ensemble with probabilities."""
    from prediff.forecasting.ensemble import DEFAULT_THRESHOLDS
    from prediff.forecasting.registry import load_forecaster

    options.check_output(output, inputs)
    forecaster = load_forecaster(
        model, device=device, precision=precision, sampler=sampler, batch_size=batch_size
    )
    radar = options.open_context(forecaster, inputs, at=at, units=units, variable=variable, zr=zr)
    ensemble = forecaster.stream(
        radar, members, lead, seed, thresholds=threshold or DEFAULT_THRESHOLDS
    )
    ensemble.to_netcdf(output)
    logger.info("wrote %s: %s", output, ensemble)

"""`prediff nowcast`."""

import logging

from typer import Typer

from prediff.cli import options

logger = logging.getLogger(__name__)
app = Typer()


@app.command()
def nowcast(
    inputs: options.Inputs,
    output: options.DatasetOutput,
    members: options.Members = 20,
    lead: options.Lead = 60,
    at: options.At = None,
    seed: options.Seed = 0,
    model: options.Model = "default",
    threshold: options.Thresholds = None,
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
    """Forecast rain from the latest radar frames, as an ensemble with probabilities."""
    from prediff.nowcast.ensemble import DEFAULT_THRESHOLDS
    from prediff.nowcast.registry import load_forecaster

    options.check_output(output, inputs)
    forecaster = load_forecaster(
        model, device=device, precision=precision, sampler=sampler, batch_size=batch_size
    )
    radar = options.open_context(
        forecaster,
        inputs,
        at=at,
        units=units,
        variable=variable,
        zr=zr,
        importer=importer,
        step=step,
        pixel_km=pixel_km,
    )
    ensemble = forecaster.stream(
        radar, members, lead, seed, thresholds=threshold or DEFAULT_THRESHOLDS
    )
    ensemble.save(output)
    logger.info("wrote %s (%s)", output, ensemble)

"""`prediff nowcast`."""

import logging
from typing import Any

from typer import Typer

from prediff.cli import options
from prediff.cli.reading import reads_radar
from prediff.io.destination import check_output

logger = logging.getLogger(__name__)
app = Typer()


@app.command()
@reads_radar
def nowcast(
    inputs: options.Inputs,
    output: options.DatasetOutput,
    members: options.Members = 20,
    lead: options.Lead = 60,
    at: options.At = None,
    max_age: options.MaxAge = None,
    seed: options.Seed = 0,
    model: options.Model = "default",
    threshold: options.Thresholds = None,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    sampler: options.Sampler = None,
    sampling_steps: options.SamplingSteps = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Forecast rain from the latest radar frames, as an ensemble with probabilities."""
    from prediff.nowcast.registry import load_forecaster

    check_output(output, "forecast", inputs, overwrite)  # before the slow part
    forecaster = load_forecaster(
        model,
        device=device,
        precision=precision,
        sampler=sampler,
        sampling_steps=sampling_steps,
        batch_size=batch_size,
    )
    radar = options.open_context(forecaster, inputs, max_age, at=at, **reading)
    output = options.with_time(output, radar)
    check_output(output, "forecast", inputs, overwrite)
    ensemble = forecaster.stream(radar, members, lead, seed, **options.given(thresholds=threshold))
    ensemble.save(output, overwrite=overwrite)
    logger.info("wrote %s (%s)", output, ensemble)

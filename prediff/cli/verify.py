"""`prediff verify`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperCommand

from prediff.cli import options
from prediff.cli.reading import reads_radar

app = Typer()


class _ManyObserved(TyperCommand):
    """Lets `--observed` take every name up to the next option, as a shell's wildcard gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        for word in args:
            before = spelled_out[-2:]
            after_observed = before[:1] == ["--observed"] and len(before) == 2
            after_observed |= "".join(before[-1:]).startswith("--observed=")
            spelled_out += ["--observed", word] if after_observed and word[:1] != "-" else [word]
        return super().parse_args(ctx, spelled_out)


@app.command(cls=_ManyObserved)
@reads_radar
def verify(
    forecasts: Annotated[
        list[Path], Argument(help="Files of prediff nowcast, or folders of them.")
    ],
    observed: Annotated[list[Path], Option(help="Radar files or folders, one or more.")],
    output: Annotated[Path, Option("--output", "-o", help="The JSON file to write.")],
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score saved forecasts against the radar that has arrived so far, beside persistence."""
    from prediff.evaluation.tables import verification_table
    from prediff.io.destination import KIND_ATTRIBUTE, check_output
    from prediff.verification.json_file import plain, write_json
    from prediff.verification.metric import RAIN_THRESHOLDS
    from prediff.verification.saved import verify_forecasts

    check_output(output, "scores", [*forecasts, *observed], overwrite)
    report = plain(verify_forecasts(forecasts, observed, **reading))
    report = {KIND_ATTRIBUTE: "scores", "units": "mm/h", "thresholds": RAIN_THRESHOLDS} | report
    write_json(report, output)
    print(verification_table(report))

"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from prediff.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from prediff.forecasting.forecaster import Forecaster

Inputs = Annotated[list[Path], Argument(help="Radar files or folders, in any order.")]
NetcdfOutput = Annotated[Path, Option("--output", "-o", help="The NetCDF file to write.")]
Members = Annotated[int, Option(help="Ensemble members.")]
Lead = Annotated[float, Option(help="Minutes ahead.")]
At = Annotated[
    str | None, Option(help="ISO time (UTC) of the last frame to use; by default the newest.")
]
Seed = Annotated[int, Option(help="The same seed gives the same members.")]
Model = Annotated[
    str, Option(help="default, persistence, extrapolation, steps, or a model folder.")
]
BatchSize = Annotated[int | None, Option(help="Members made at once. It changes no result.")]
Units = Annotated[
    str | None, Option(help="The input's units (mm/h, mm, dBZ, ...), if it states none.")
]
Variable = Annotated[
    str | None, Option(help="The NetCDF variable or ODIM quantity, if there are several.")
]
ZR = Annotated[tuple[float, float], Option(metavar="A B", help="Z = A R^B, for reflectivity.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Option(help="auto takes bfloat16 where the hardware has it."),
]
Sampler = Annotated[
    Literal["distilled", "multistep"], Option(help="multistep is several times slower.")
]
Split = Annotated[Literal["train", "validation", "test"], Option(help="The part of SEVIR.")]


def open_context(forecaster: "Forecaster", inputs: list[Path], **options: Any) -> "xr.DataArray":
    from prediff.radar.series import open_radar

    # One frame more than the context shows the true step when frames are missing.
    return open_radar(inputs, last=forecaster.context_frames + 1, **options)


def check_output(output: Path, inputs: list[Path]) -> None:
    """Refuse to write over a folder, or over radar data that is being read."""
    from prediff.radar.readers import list_files

    if output.is_dir():
        raise InputError(f"{output}: is a folder; name the file to write")
    if output.exists() and any(output.samefile(file) for file in list_files(inputs)):
        raise InputError(f"{output}: is one of the inputs; write the result elsewhere")


def check_suffix(output: Path, *suffixes: str) -> None:
    """A wrong ending is most often an input named as the output by mistake."""
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise InputError(f"{output}: the output must be a file ending in {' or '.join(suffixes)}")

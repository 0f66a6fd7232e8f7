"""Options that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from prediff.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from prediff.nowcast.forecaster import Forecaster

Inputs = Annotated[list[Path], Argument(help="Radar files or folders, in any order.")]
Forecast = Annotated[Path, Argument(help="A file of prediff nowcast or prediff scenario.")]
DatasetOutput = Annotated[
    Path, Option("--output", "-o", help="The NetCDF file to write, or a store ending in .zarr.")
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace an output that is not prediff's own of the same kind."),
]
Thresholds = Annotated[
    list[float] | None,
    Option(
        help="A rate in mm/h to give probabilities for; repeat for more.",
        show_default="0.1, 1, 5, 10",
    ),
]
Importer = Annotated[
    str | None, Option(help="A pysteps importer to read the input with, such as fmi_pgm.")
]
Step = Annotated[float | None, Option(help="Minutes between the frames of a .npy input.")]
PixelKm = Annotated[float, Option(help="The pixel size of a .npy input.")]
Members = Annotated[int, Option(help="Ensemble members.")]
Lead = Annotated[float, Option(help="Minutes ahead.")]
At = Annotated[
    str | None, Option(help="ISO time (UTC) of the last frame to use; by default the newest.")
]
Seed = Annotated[int, Option(help="The same seed gives the same members.")]
Model = Annotated[
    str,
    Option(help="default, persistence, extrapolation, steps, a folder, A+B or A@dropout."),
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
    Literal["distilled", "multistep", "ddpm", "ddim", "dpm-solver"] | None,
    Option(help="multistep is slower; the last three are PreDiff's.", show_default="the model's"),
]
Split = Annotated[Literal["train", "validation", "test"], Option(help="The part of SEVIR.")]


def open_context(forecaster: "Forecaster", inputs: list[Path], **options: Any) -> "xr.DataArray":
    from prediff.io.series import open_radar

    # One frame more than the context shows the true step when frames are missing.
    return open_radar(inputs, last=forecaster.context_frames + 1, **options)


def check_output(output: Path, inputs: list[Path]) -> None:
    """Refuse to write over a folder, or over radar data among the inputs."""
    from prediff.io.readers import scan_file
    from prediff.io.readers.files import list_files
    from prediff.io.readers.source import ReadOptions

    if output.is_dir() and output.suffix != ".zarr":
        raise InputError(f"{output}: is a folder; name the file to write")
    if not output.exists() or not any(output.samefile(file) for file in list_files(inputs)):
        return
    with suppress(InputError):
        if scan_file(output, ReadOptions()) is None:  # an earlier forecast
            return
    raise InputError(f"{output}: is one of the inputs; write the result elsewhere")


def named_places(
    forecast: "xr.Dataset", points: list[str], lonlats: list[str], files: list[Path]
) -> dict[str, Any]:
    from prediff.geometry.grid import Grid
    from prediff.geometry.regions import read_places

    def pair(text: str) -> list[float]:
        with suppress(ValueError):
            first, second = map(float, text.split(","))
            return [first, second]
        raise InputError(f"{text}: expected two numbers with a comma between them")

    grid = Grid.of(forecast)
    if lonlats and not (grid.mapping or grid.in_degrees):
        raise InputError(
            "the forecast has no projection, so --lonlat cannot be placed; use --point"
        )
    places: dict[str, Any] = {f"point {text}": pair(text) for text in points}
    places |= {f"lonlat {text}": {"type": "Point", "coordinates": pair(text)} for text in lonlats}
    for file in files:
        places |= {
            f"{name} ({file.stem})" if name in places else name: f
            for name, f in read_places(file).items()
        }
    if not places:
        raise InputError("give at least one of --point, --lonlat and --places")
    return places


def check_suffix(output: Path, *suffixes: str) -> None:
    """A wrong ending is most often an input named as the output by mistake."""
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise InputError(f"{output}: the output must be a file ending in {' or '.join(suffixes)}")

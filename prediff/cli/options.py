"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from prediff.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from prediff.nowcast.forecaster import Forecaster


def repeated(meaning: str, default: str | bool = False) -> Any:
    """An option that may be given several times."""
    return Option(help=f"{meaning}; repeat for more.", show_default=default)


TIME_FIELD = re.compile("%[YymdjHMSF%]")

Inputs = Annotated[list[Path], Argument(help="Radar files or folders, in any order.")]
Forecast = Annotated[Path, Argument(help="A file of prediff nowcast or prediff scenario.")]
DatasetOutput = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        help="The NetCDF file or .zarr store to write. %Y%m%d%H%M becomes the start time.",
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace an output that is not prediff's own of the same kind."),
]
Thresholds = Annotated[
    list[float] | None, repeated("A rate in mm/h to give probabilities for", "0.1, 1, 5, 10")
]
Amounts = Annotated[
    list[float] | None, repeated("A total in mm to give probabilities for", "1, 5, 10, 20")
]
PlaceFiles = Annotated[
    list[Path] | None, repeated("GeoJSON, a shapefile, or a CSV of points with lon and lat")
]
NameProperty = Annotated[
    str | None,
    Option(help="The property or column that names the places.", show_default="name or id"),
]
Points = Annotated[list[str] | None, repeated("X,Y in the grid's coordinates")]
Lonlats = Annotated[list[str] | None, repeated("LON,LAT in degrees")]
MaxAge = Annotated[
    float | None,
    Option(min=0, help="Make no forecast if the newest frame is more than these minutes old."),
]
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
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Option(help="auto takes bfloat16 where the hardware has it."),
]
Sampler = Annotated[
    Literal["distilled", "multistep", "ddpm", "ddim", "dpm-solver"] | None,
    Option(help="multistep is slower; the last three are PreDiff's.", show_default="the model's"),
]
SamplingSteps = Annotated[
    int | None, Option(min=1, help="The steps of a multistep sampler.", show_default="the model's")
]
Split = Annotated[Literal["train", "validation", "test"], Option(help="The part of SEVIR.")]


def with_options(
    command: Callable[..., None], name: str, group: Sequence[inspect.Parameter]
) -> Callable[..., None]:
    """Give a command a group of options, which it gets as the dict `name` without the Nones."""
    signature = inspect.signature(command, eval_str=True)
    shown = [*(each for each in signature.parameters.values() if each.name != name), *group]

    @wraps(command)
    def run(**arguments: Any) -> None:
        values = {each.name: arguments.pop(each.name, None) for each in group}
        command(**arguments, **{name: {k: v for k, v in values.items() if v is not None}})

    run.__dict__["__signature__"] = signature.replace(parameters=shown)
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def runs_model(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Nowcaster`, in place of its parameter `running`."""

    def options(
        *,
        batch_size: BatchSize = None,
        device: Device = "auto",
        precision: Precision = "auto",
        sampler: Sampler = None,
        sampling_steps: SamplingSteps = None,
    ) -> None: ...

    return with_options(command, "running", [*inspect.signature(options).parameters.values()])


def given(**values: Any) -> dict[str, Any]:
    """The options that the user gave, so that a function's own defaults hold for the others."""
    return {name: value for name, value in values.items() if value}


def open_context(
    forecaster: Forecaster, inputs: list[Path], max_age: float | None = None, **options: Any
) -> xr.DataArray:
    """The latest frames, which must be at most `max_age` minutes old."""
    from prediff.operations.context import open_context

    return open_context(inputs, forecaster.context_frames, max_age, **options)


def with_time(output: Path, radar: xr.DataArray) -> Path:
    """A name with its time fields, such as %Y%m%d%H%M, filled from the newest frame."""
    start = radar["time"].values[-1].astype("datetime64[s]").item()
    return Path(TIME_FIELD.sub(lambda field: start.strftime(field[0]), str(output)))


def named_places(
    forecast: xr.Dataset | None,
    points: list[str] | None,
    lonlats: list[str] | None,
    files: list[Path] | None,
    name_property: str | None = None,
) -> dict[str, Any]:
    """The places of --point, --lonlat and --places, each under a name of its own."""
    from shapely import Point

    from prediff.geometry.places import LONLAT, Place, read_places, unique_names

    def pair(text: str) -> list[float]:
        with suppress(ValueError):
            first, second = map(float, text.split(","))
            return [first, second]
        raise InputError(f"{text}: expected two numbers with a comma between them")

    places: dict[str, Any] = {f"point {text}": pair(text) for text in points or ()}
    for text in lonlats or ():
        places[f"lonlat {text}"] = Place(Point(pair(text)), LONLAT, f"--lonlat {text}")
    for file in files or ():
        more = read_places(file, name_property)
        names = [f"{name} ({file.stem})" if name in places else name for name in more]
        places = dict(
            zip(unique_names([*places, *names]), [*places.values(), *more.values()], strict=True)
        )
    if not places:
        raise InputError("give at least one of --point, --lonlat and --places")
    return places

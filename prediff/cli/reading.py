"""The options of every command that reads radar."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from prediff.cli.options import with_options


def _option(name: str, kind: Any, text: str, **settings: Any) -> inspect.Parameter:
    option = Option(help=text, rich_help_panel="Reading radar", **settings)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


_OPTIONS = (
    _option("units", str, "The input's units (mm/h, mm, dBZ, ...), if it states none."),
    _option("variable", str, "The variable or ODIM quantity, if there are several."),
    _option("level", int, "The height level or band, counted from 0, if there are several."),
    _option(
        "zr",
        tuple[float, float],
        "Z = A R^B, for reflectivity.",
        metavar="A B",
        show_default="200 1.6",
    ),
    _option("gain", float, "Stored numbers are multiplied by this, in place of the file's gain."),
    _option("offset", float, "This is then added, in place of the file's offset."),
    _option("no_echo", float, "The stored number that means dry; nan for masked pixels."),
    _option("period", float, "Minutes over which each amount fell, if the input does not say."),
    _option("start", str, "Ignore frames before this ISO date or time (UTC)."),
    _option("end", str, "Ignore frames after this ISO date or time (UTC)."),
    _option("importer", str, "A pysteps importer to read the input with, such as fmi_pgm."),
    _option("step", float, "Minutes between the frames of a .npy input."),
    _option("pixel_km", float, "The pixel size of an input with no coordinates.", show_default="1"),
)


def reads_radar(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader options, in place of its parameter `reading`.

    `reading` holds only the options that the user gave, by the names of `ReadOptions`.

    Example:
        @app.command()
        @reads_radar
        def wettest(inputs: list[Path], *, reading: dict[str, Any]) -> None:
            print(open_radar(inputs, **reading).max())
    """
    return with_options(command, "reading", _OPTIONS)

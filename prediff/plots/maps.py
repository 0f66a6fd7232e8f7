"""The parts of a picture of maps: fields over geography, hatching, colour bars and saving."""

from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from prediff.atomic import atomic_write
from prediff.geometry.grid import Grid
from prediff.io.destination import check_output
from prediff.plots.basemap import draw_geography
from prediff.plots.colours import FAINT_INK, PROBABILITY, RAIN, Scale
from prediff.plots.extent import bounds, north_up, shrunk
from prediff.plots.geography import Overlay

Destination = str | PathLike[str] | None
MAX_MAP_PIXELS = 1500  # Larger grids are thinned; no map is as wide.


def draw_field(
    axes: Axes, field: xr.DataArray, scale: Scale, overlay: Overlay | None = None
) -> AxesImage:
    """Draw a field (y, x) on a map, north up. The axes are in the grid's own coordinates."""
    grid = Grid.of(field)
    left, bottom, right, top = bounds(grid)
    image = axes.imshow(
        cells(field),
        cmap=scale.cmap,
        norm=scale.norm,
        interpolation="nearest",
        interpolation_stage="data",
        extent=(left, right, bottom, top),
    )
    draw_geography(axes, grid, overlay)
    return image


def cells(field: xr.DataArray) -> np.ndarray:
    """The field (y, x) as a map shows it: north up, and thinned if it is very large."""
    shape = Grid.of(field).shape
    return north_up(field, shrunk(shape, MAX_MAP_PIXELS / max(shape)))


def hatch(axes: Axes, flag: xr.DataArray) -> list[Artist]:
    """Hatch a map where `flag` (y, x) is set, and return what was added to it."""
    flagged = cells(flag)
    if not flagged.any():
        return []
    left, bottom, right, top = bounds(Grid.of(flag))
    marks = axes.contourf(
        flagged,
        [0.5, 1.5],
        colors="none",
        hatches=["////"],
        origin="upper",
        extent=(left, right, bottom, top),
    )
    marks.set(edgecolor=FAINT_INK, linewidth=0, hatch_linewidth=0.5)
    return [marks]


def rain_colorbar(
    figure: Figure, image: AxesImage, beside: np.ndarray, scale: Scale = RAIN
) -> None:
    """Put the key of an image's `scale` to the right of the rows of axes `beside`."""
    is_open = len(scale.colours) == len(scale.levels)
    bar = figure.colorbar(
        image,
        ax=beside,
        label="" if scale is PROBABILITY else scale.units,
        extend="max" if is_open else "neither",
        aspect=2.5 * len(scale.levels) * min(len(beside), 1.5),
        shrink=0.85,
        fraction=0.03,
        pad=0.015,
    )
    bar.set_ticks(scale.edges, labels=scale.labels, fontsize=9)
    bar.ax.tick_params(length=0)
    bar.outline.set_visible(False)


def save_figure(figure: Figure, path: Destination, overwrite: bool = False) -> Figure:
    """Write the figure as PNG, PDF or SVG, by the path's ending, and return it.

    Nothing is written if `path` is None.
    """
    if path is not None:
        check_output(path, "picture", overwrite=overwrite)
        with atomic_write(Path(path)) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=120)
    return figure

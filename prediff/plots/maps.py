"""Single maps of rain and probability, in the colours that all pictures share."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

NO_COVERAGE = "#c8c8c8"
RAIN_LEVELS = (0.1, 0.25, 0.5, 1, 2, 3.5, 5, 10, 20, 35, 50, 100)
RAIN_COLOURS = ListedColormap(
    [
        "#cfe3f5",
        "#9cc3e8",
        "#5d9bd6",
        "#2a6fb8",
        "#2fa58a",
        "#6cc24a",
        "#e8e23a",
        "#f5a82b",
        "#ea5d1f",
        "#c21d2c",
        "#a31a8c",
    ]
).with_extremes(under="white", over="#5b0f6b", bad=NO_COVERAGE)
PROBABILITY_LEVELS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0001)
PROBABILITY_COLOURS = ListedColormap(
    ["#fdebcf", "#fbc99a", "#f59b7c", "#e2677f", "#b4408a", "#7a2387", "#3f1163"]
).with_extremes(under="white", bad=NO_COVERAGE)


def draw_rain(axes: Axes, rate: xr.DataArray) -> AxesImage:
    return _draw(axes, rate, RAIN_COLOURS, RAIN_LEVELS)


def draw_probability(axes: Axes, probability: xr.DataArray) -> AxesImage:
    return _draw(axes, probability, PROBABILITY_COLOURS, PROBABILITY_LEVELS)


def rain_colorbar(figure: Figure, image: AxesImage, beside: np.ndarray) -> None:
    figure.colorbar(
        image,
        ax=beside,
        ticks=RAIN_LEVELS,
        format="%g",
        label="mm/h",
        extend="max",
        aspect=40,
        shrink=0.7,
        fraction=0.02,
    )


def hatch(axes: Axes, flag: xr.DataArray) -> None:
    if flag.any():
        marks = axes.contourf(_north_up(flag), [0.5, 1.5], colors="none", hatches=["////"])
        marks.set_edgecolor("#777777")
        marks.set_linewidth(0)


def _draw(
    axes: Axes, field: xr.DataArray, colours: Colormap, levels: tuple[float, ...]
) -> AxesImage:
    axes.set(xticks=[], yticks=[])
    norm = BoundaryNorm(levels, colours.N)
    return axes.imshow(_north_up(field), cmap=colours, norm=norm, interpolation="nearest")


def _north_up(field: xr.DataArray) -> np.ndarray:
    return field.sortby("y", ascending=False).sortby("x").transpose("y", "x").values

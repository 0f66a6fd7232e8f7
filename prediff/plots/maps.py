"""Single maps of rain and probability, in the colours that all pictures share."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from prediff.geometry.grid import Grid

NO_COVERAGE = "#c8c8c8"
LEGEND = "Grey: no radar. Hatched: unknown, as rain there comes from outside coverage."
MAX_MAP_PIXELS = 1000  # Larger grids are thinned; no panel is as wide.


class Scale:
    """A colour from each level to the next, and white below the first."""

    def __init__(self, levels: tuple[float, ...], colours: str) -> None:
        self.levels, self.colours = levels, colours.split()
        classes = ListedColormap(self.colours[: len(levels) - 1])
        self.cmap = classes.with_extremes(under="white", over=self.colours[-1], bad=NO_COVERAGE)
        self.norm = BoundaryNorm(levels, classes.N)


RAIN = Scale(
    (0.1, 0.25, 0.5, 1, 2, 3.5, 5, 10, 20, 35, 50, 100),
    "#cfe3f5 #9cc3e8 #5d9bd6 #2a6fb8 #2fa58a #6cc24a #e8e23a #f5a82b "
    "#ea5d1f #c21d2c #a31a8c #5b0f6b",
)
PROBABILITY = Scale(
    (0.049, 0.149, 0.299, 0.499, 0.699, 0.849, 0.949, 1.001),
    "#fdebcf #fbc99a #f59b7c #e2677f #b4408a #7a2387 #3f1163",
)
DEVIATION = Scale(
    (0.03, 0.1, 0.3, 1, 3, 10, 30), "#e4f1d9 #b2dcb4 #6cc0ae #3597b0 #2f62a3 #33307c #1d1140"
)


def draw_rain(axes: Axes, rate: xr.DataArray) -> AxesImage:
    return _draw(axes, rate, RAIN)


def draw_probability(axes: Axes, probability: xr.DataArray) -> AxesImage:
    return _draw(axes, probability, PROBABILITY)


def draw_deviation(axes: Axes, variance: xr.DataArray) -> AxesImage:
    return _draw(axes, variance**0.5, DEVIATION)


def rain_colorbar(
    figure: Figure, image: AxesImage, beside: np.ndarray, scale: Scale = RAIN
) -> None:
    aspect = 20 * min(len(beside), 2)
    figure.colorbar(
        image,
        ax=beside,
        ticks=scale.levels,
        format="%g",
        label="mm/h",
        extend="max",
        aspect=aspect,
        shrink=0.8,
        fraction=0.02,
    )


def probability_colorbar(figure: Figure, image: AxesImage, beside: np.ndarray) -> None:
    aspect = 12 * min(len(beside), 3)
    figure.colorbar(
        image, ax=beside, ticks=PROBABILITY.levels, format="{x:.0%}", aspect=aspect, fraction=0.02
    )


def hatch(axes: Axes, flag: xr.DataArray) -> None:
    flagged = north_up(flag)
    if flagged.any():
        marks = axes.contourf(flagged, [0.5, 1.5], colors="none", hatches=["////"])
        marks.set_edgecolor("#777777")
        marks.set_linewidth(0)


def headline(forecast: xr.Dataset, title: str = "") -> str:
    kind = "Scenario (not a forecast)" if "guidance" in forecast.attrs else "Nowcast"
    start = str(forecast["forecast_reference_time"].values)[:16].replace("T", " ")
    return f"{title or kind}, from {start} UTC"


def north_up(field: xr.DataArray) -> np.ndarray:
    every = -(-max(field.shape) // MAX_MAP_PIXELS)
    return field.transpose("y", "x").values[Grid.of(field).north_up][::every, ::every]


def _draw(axes: Axes, field: xr.DataArray, scale: Scale) -> AxesImage:
    axes.set(xticks=[], yticks=[])
    height, width = Grid.of(field).spacing_km
    return axes.imshow(
        north_up(field),
        cmap=scale.cmap,
        norm=scale.norm,
        interpolation="nearest",
        aspect=height / width,
    )

"""Draws what lies under and over the rain: land, borders, names, the graticule and a scale bar."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from prediff.geometry.grid import Grid
from prediff.plots.colours import FAINT_INK, INK, LAND, PLACE_INK, WATER
from prediff.plots.geography import Geography, Label, Line, Overlay

LINE_STYLES = {"states": (FAINT_INK, 0.45), "shores": (INK, 0.55), "countries": (INK, 0.8)}
LARGE_POINTS = 400  # A map this wide or high gets full-size lines and names.
SPACE_PER_TOWN = 6  # One town is tried for each square with a side of so many letter heights.


def draw_geography(axes: Axes, grid: Grid, overlay: Overlay | None = None) -> None:
    """Make `axes` a map of the grid, in the grid's own coordinates.

    Land and sea lie under images, and lines and names over them. A map with no coasts to go by
    gets a graticule and a scale bar, as does a large one.

    Args:
        axes: Already in its figure, whose size decides how many towns are named.
        grid: The part of the radar's grid to show.
        overlay: Places to draw on top, from `Geography.overlay`.
    """
    geography = Geography.of(grid)
    left, bottom, right, top = geography.box
    height_km, width_km = np.multiply(grid.spacing_km, grid.shape)
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    axes.set_aspect(height_km / (top - bottom) * (right - left) / width_km)
    axes.set_facecolor(WATER if geography.has_atlas else LAND)
    axes.spines[:].set(color=FAINT_INK, linewidth=0.6)
    pixels = axes.get_position().transformed(axes.figure.transSubfigure).size
    size = np.multiply(pixels, 72 / axes.figure.dpi)
    weight = float(np.clip(size.max() / LARGE_POINTS, 0.65, 1))

    def stroke(lines: Sequence[Line], colour: str, width: float, alpha: float = 1) -> None:
        strokes = LineCollection(lines, colors=colour, linewidths=width * weight, alpha=alpha)
        axes.add_collection(strokes, autolim=False)

    for is_land, rings in geography.areas:
        fill = PolyCollection(rings, facecolors=LAND if is_land else WATER, linewidths=0, zorder=-1)
        axes.add_collection(fill, autolim=False)
    for kind, (colour, width) in LINE_STYLES.items():
        stroke(geography.lines[kind], colour, width, 0.85)
    if weight == 1 or not geography.has_atlas:
        stroke([line for _, line in geography.graticule], FAINT_INK, 0.4, 0.5)
        _label_graticule(axes, geography, 9 * weight)
        _scale_bar(axes, width_km, right - left, 9 * weight)
    outlines, names = overlay or Overlay()
    stroke(outlines, "white", 2.6, 0.7)
    stroke(outlines, PLACE_INK, 1.3)
    _name(axes, geography, names, size, 9 * weight)


def _label_graticule(axes: Axes, geography: Geography, font: float) -> None:
    """Meridians where they meet the bottom edge, and parallels where they meet the left."""
    for along, axis in enumerate((axes.xaxis, axes.yaxis)):
        across = 1 - along
        ticks = {
            end[along]: label
            for label, line in geography.graticule
            for end in line[[0, -1]]
            if np.isclose(end[across], geography.box[across], 1e-9)
            and label.endswith(("N", "S")) == bool(along)
        }
        axis.set_ticks(list(ticks), list(ticks.values()))
    axes.tick_params(labelsize=font, length=2, pad=2, colors=FAINT_INK)


def _scale_bar(axes: Axes, width_km: float, width: float, font: float) -> None:
    power = 10 ** np.floor(np.log10(width_km / 5))
    km = max(step * power for step in (1, 2, 5) if step * power <= width_km / 5)
    bar = AnchoredSizeBar(
        axes.get_xaxis_transform(),
        km * width / width_km,
        f"{km:g} km",
        "lower left",
        pad=0.3,
        borderpad=0.6,
        sep=3,
        size_vertical=0.004,
        color=INK,
        label_top=True,
        fontproperties={"size": font},
    )
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)


def _name(
    axes: Axes, geography: Geography, places: Sequence[Label], size: np.ndarray, font: float
) -> None:
    """Name the places and then the largest towns, wherever a name fits. `size` is in points."""
    corner, span = np.array(geography.box[:2]), np.subtract(geography.box[2:], geography.box[:2])
    taken = [Bbox.from_bounds(0, 0, size[0] / 5, 2 * font)]  # the scale bar
    towns = geography.towns[: int(size.prod() / (font * SPACE_PER_TOWN) ** 2)]
    if dots := [(place.x, place.y) for place in places if place.dot]:
        axes.plot(*np.transpose(dots), "o", color=PLACE_INK, ms=font / 1.8, mec="white", mew=0.6)
    for number, label in enumerate([*places, *towns]):
        is_town = number >= len(places)
        x, y = (np.array([label.x, label.y]) - corner) / span * size
        width, rise = 0.6 * font * len(label.text), 0.35 * font * label.dot
        box = Bbox.from_bounds(x - width / 2, y, width, rise + font)
        fits = box.x0 > 0 and box.x1 < size[0] and box.y1 < size[1]
        if not fits or box.count_overlaps(taken):
            continue
        taken.append(box.padded(font * (1.2 if is_town else 0.1)))
        if is_town:
            axes.plot(label.x, label.y, "o", color=INK, ms=font / 2.3, mec="white", mew=0.5)
        # A halo turns text into outlines, so an unseen copy keeps it searchable in a PDF or SVG.
        for effects in ([withStroke(linewidth=font / 4, foreground="#ffffffd0")], []):
            axes.annotate(
                label.text,
                (label.x, label.y),
                (0, rise),
                textcoords="offset points",
                ha="center",
                va="bottom",
                fontsize=font,
                color=INK if is_town else PLACE_INK,
                path_effects=effects,
                alpha=len(effects),
                parse_math=False,
                in_layout=False,
            )

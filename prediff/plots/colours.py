"""The colours that all pictures share."""

from matplotlib.colors import BoundaryNorm, ListedColormap, to_rgba

NO_COVERAGE = "#c8c8c8"
VEIL = "#80808066"  # No coverage on a map, where land and sea show through.
LAND, WATER = "#fffefa", "#e9eef0"
INK, FAINT_INK, PLACE_INK = "#1c2430", "#6b7480", "#b3123f"
PLUME = "#2a6fb8"


class Scale:
    """A colour from each level to the next, and none below the first.

    Args:
        levels: The rising edges of the classes.
        colours: Hex colours with spaces between. One more than the classes leaves the top open.
        units: Those of the levels; "%" for shares from 0 to 1.
    """

    def __init__(self, levels: tuple[float, ...], colours: str, units: str) -> None:
        self.levels, self.colours, self.units = levels, colours.split(), units
        self.labels = [f"{level:.0%}" if units == "%" else f"{level:g}" for level in levels]
        classes = ListedColormap(self.colours[: len(levels) - 1])
        self.cmap = classes.with_extremes(under="none", over=self.colours[-1], bad=to_rgba(VEIL))
        # Lowered a little, so that a level stored in float32 falls in its own class.
        self.edges = [level * (1 - 1e-6) for level in levels]
        self.norm = BoundaryNorm(self.edges, classes.N)


_WET = (
    "#cfe3f5 #9cc3e8 #5d9bd6 #2a6fb8 #2fa58a #6cc24a "
    "#e8e23a #f5a82b #ea5d1f #c21d2c #a31a8c #5b0f6b"
)
RAIN = Scale((0.1, 0.25, 0.5, 1, 2, 3.5, 5, 10, 20, 35, 50, 100), _WET, "mm/h")
TOTAL = Scale((0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100), _WET, "mm")
PROBABILITY = Scale(
    (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1),
    "#fde5c0 #fbc99a #f59b7c #e2677f #b4408a #7a2387 #4d1878",
    "%",
)
DEVIATION = Scale(
    (0.03, 0.1, 0.3, 1, 3, 10, 30),
    "#e4f1d9 #b2dcb4 #6cc0ae #3597b0 #2f62a3 #33307c #1d1140",
    "mm/h",
)
FLAG = Scale((0.5, 1), FAINT_INK, "")

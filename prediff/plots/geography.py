"""Land, borders, towns, the graticule and a user's places, in the coordinates of a radar grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from os import PathLike
from typing import Any, NamedTuple

import contourpy
import numpy as np
import shapely
from matplotlib.ticker import MaxNLocator

from prediff.geometry.grid import Grid
from prediff.geometry.places import read_places
from prediff.geometry.regions import Regions
from prediff.plots import atlas
from prediff.plots.extent import bounds

Line = np.ndarray  # (points, 2) of x and y
Places = Mapping[str, Any] | str | PathLike[str]
LATTICE_POINTS = 41
FINEST_DETAIL = 1 / 4000  # of the map's longer side
MAX_TOWNS = 2000


class Label(NamedTuple):
    """A name at a point in the grid's coordinates. `dot` says whether the point is marked."""

    text: str
    x: float
    y: float
    dot: bool = True


class Overlay(NamedTuple):
    """The outlines and names of a user's places, in the grid's coordinates."""

    lines: Sequence[Line] = ()
    labels: Sequence[Label] = ()


@dataclass(frozen=True)
class Geography:
    """What lies under a grid. Get it with `Geography.of(grid)`, which remembers recent grids.

    Without a projection all of it is empty, and without the extra `maps` all but the graticule.
    """

    box: atlas.Bounds
    crs: Any
    grid: Grid = field(compare=False)

    @staticmethod
    def of(grid: Grid) -> Geography:
        """The geography of a grid."""
        return _remembered(Geography(bounds(grid), grid.crs, grid))

    @cached_property
    def has_atlas(self) -> bool:
        """Whether there are coasts, borders and towns to draw."""
        return self.crs is not None and atlas.is_installed()

    @cached_property
    def lattice(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """x, y, longitude and latitude on a coarse lattice from the map's lower left corner.

        Longitudes do not jump at 180 degrees.
        """
        x, y = np.meshgrid(
            *(np.linspace(self.box[axis], self.box[axis + 2], LATTICE_POINTS) for axis in (0, 1))
        )
        lon, lat = (np.where(np.isfinite(a), a, np.nan) for a in self.grid.to_lonlat(x, y))
        middle = np.nan_to_num(lon[LATTICE_POINTS // 2, LATTICE_POINTS // 2])
        return x, y, (lon - middle + 180) % 360 - 180 + middle, lat

    @cached_property
    def areas(self) -> list[tuple[bool, list[Line]]]:
        """Rings to paint over the sea in this order, and whether they are land."""
        layers = atlas.areas(self._lonlat_box) if self.has_atlas else []
        return [(is_land, self._projected(rings)) for is_land, rings in layers]

    @cached_property
    def lines(self) -> dict[str, list[Line]]:
        """The "states", "shores" and "countries"."""
        files = {"states": "states", "shores": "gshhs", "countries": "countries"}
        return {
            kind: self._projected(atlas.lines(name, self._lonlat_box)) if self.has_atlas else []
            for kind, name in files.items()
        }

    @cached_property
    def towns(self) -> list[Label]:
        """The towns on the map, largest first."""
        if not self.has_atlas:
            return []
        _, south, _, north = self._lonlat_box
        near = atlas.towns().loc[lambda table: table["latitude"].between(south, north)]
        x, y = self.grid.from_lonlat(near["longitude"], near["latitude"])
        chosen = np.flatnonzero(shapely.contains_xy(shapely.box(*self.box), x, y))[:MAX_TOWNS]
        return list(map(Label, near["name"].iloc[chosen], x[chosen], y[chosen], strict=True))

    @cached_property
    def graticule(self) -> list[tuple[str, Line]]:
        """Meridians and parallels, each with its label."""
        if self.crs is None:
            return []
        x, y, lon, lat = self.lattice
        found = []
        for degrees, sides in ((lon, "EW"), (lat, "NS")):
            contours = contourpy.contour_generator(x, y, degrees)
            locator = MaxNLocator(7, steps=[1, 2, 5, 10])
            for level in locator.tick_values(np.nanmin(degrees), np.nanmax(degrees)):
                signed = round((level + 180) % 360 - 180, 6)
                label = f"{abs(signed):g}°{sides[int(signed < 0)] if signed % 180 else ''}"
                found += [(label, np.asarray(line)) for line in contours.lines(level)]
        return found

    def overlay(self, places: Places | None) -> Overlay:
        """Those of a user's places that are on the map, ready to draw."""
        if isinstance(places, str | PathLike):
            places = read_places(places)
        lines, labels, regions = [], [], Regions(self.grid)
        for name, place in (places or {}).items():
            shape = regions.outline(place)
            shown = shapely.clip_by_rect(shape, *self.box)
            if not shown.is_empty:
                centre = shown.representative_point()
                labels.append(Label(name, centre.x, centre.y, shapely.get_dimensions(shown) == 0))
                parts = shapely.get_parts(shapely.get_parts(shape))
                strings = parts[shapely.get_dimensions(parts) == 1]
                lines += self._simplified(np.concatenate([shapely.get_rings(parts), strings]))
        return Overlay(lines, labels)

    @cached_property
    def _lonlat_box(self) -> atlas.Bounds:
        """A little larger than the map, so that the cut edges of land lie outside it."""
        _, _, lon, lat = self.lattice
        margin = 0.05 * (np.nanmax(lat) - np.nanmin(lat))
        middle = (np.nanmin(lon) + np.nanmax(lon)) / 2
        reach = min(np.nanmax(lon) - middle + margin, 179.9)
        south, north = np.clip([np.nanmin(lat) - margin, np.nanmax(lat) + margin], -89.9, 89.9)
        return middle - reach, south, middle + reach, north

    def _projected(self, lines: np.ndarray) -> list[Line]:
        def project(points: np.ndarray) -> np.ndarray:
            return np.column_stack(self.grid.from_lonlat(*points.T))

        lines = shapely.transform(lines, project)
        length = shapely.length(lines)
        is_speck = shapely.is_closed(lines) & (length < 30 * self._detail)
        return self._simplified(lines[np.isfinite(length) & ~is_speck])

    def _simplified(self, lines: np.ndarray) -> list[Line]:
        return [shapely.get_coordinates(line) for line in shapely.simplify(lines, self._detail)]

    @property
    def _detail(self) -> float:
        left, bottom, right, top = self.box
        return FINEST_DETAIL * max(right - left, top - bottom)


@lru_cache(maxsize=4)
def _remembered(geography: Geography) -> Geography:
    """The first equal instance, whose properties are already worked out."""
    return geography

"""Finds the projection of a grid that gives only each pixel's longitude and latitude."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from prediff.geometry.projections import wrap_longitude

FAMILIES = ("aeqd", "stere", "laea", "lcc", "tmerc", "merc")
EARTHS = ("+ellps=WGS84", "+R=6370997")
EXACT_PIXELS, TOLERANCE_PIXELS = 0.02, 0.5


@dataclass(frozen=True)
class Fit:
    """A PROJ string, and the lines (slope, intercept) from columns to its x and rows to its y."""

    proj: str
    x: np.ndarray
    y: np.ndarray


def fit_projection(
    lon: np.ndarray, lat: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> Fit | None:
    """The common projection in which the points form an even grid, or None if there is none.

    Args:
        lon, lat: Degrees (row, column) at a sample of pixels.
        columns, rows: The numbers of those pixels.
    """
    import pyproj

    middle = tuple(size // 2 for size in lon.shape)
    lon = wrap_longitude(lon, lon[middle])
    places = [each.ravel() for each in np.meshgrid(columns, rows)]

    def attempt(template: str, origin: np.ndarray) -> tuple[np.ndarray, Fit]:
        proj = template.format(np.clip(origin[0], -90, 90), origin[1])
        projected = pyproj.Proj(proj)(lon.ravel(), lat.ravel(), errcheck=True)
        lines = [np.polyfit(*pair, 1) for pair in zip(places, projected, strict=True)]
        misses = [
            (np.polyval(line, place) - values) / line[0]
            for line, place, values in zip(lines, places, projected, strict=True)
        ]
        return np.concatenate(misses), Fit(proj, *lines)

    best, least = None, TOLERANCE_PIXELS
    for family, earth in product(FAMILIES, EARTHS):
        template = f"+proj={family} +lat_0={{0:.7f}} +lon_0={{1:.7f}} {earth}"
        template += " +lat_1={0:.7f}" * (family == "lcc")
        origin = np.array([lat[middle], lon[middle]], float)
        try:
            for _ in range(12):  # Gauss-Newton steps on the origin's latitude and longitude
                misses, fit = attempt(template, origin)
                if np.abs(misses).max() < least:
                    best, least = fit, np.abs(misses).max()
                if least < EXACT_PIXELS:
                    return best
                slopes = [(misses - attempt(template, origin - d)[0]) / 0.1 for d in np.eye(2) / 10]
                origin -= np.linalg.lstsq(np.transpose(slopes), misses, rcond=1e-4)[0].clip(-20, 20)
                origin[0] = origin[0].clip(-90, 90)
        except pyproj.exceptions.ProjError:
            continue
    return best

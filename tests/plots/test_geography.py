import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr
from matplotlib.figure import Figure

from prediff.geometry.grid import Grid
from prediff.plots import atlas, geography
from prediff.plots.colours import RAIN
from prediff.plots.geography import Geography
from prediff.plots.maps import draw_field

needs_atlas = pytest.mark.skipif(not atlas.is_installed(), reason="the extra 'maps' is missing")
LONLAT = "+proj=longlat +ellps=WGS84"
DUTCH = "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
FIJI = "+proj=laea +lat_0=-17 +lon_0=180 +ellps=WGS84"


def square(proj, km=300):
    return Grid.from_corner(-1e3 * km, 1e3 * km, (20 * km, 20 * km), (100, 100), proj)


def is_land(grid, lon, lat):
    x, y = grid.from_lonlat(lon, lat)
    layers = [
        land
        for land, rings in Geography.of(grid).areas
        if any(shapely.contains_xy(shapely.Polygon(ring), x, y) for ring in rings if len(ring) > 3)
    ]
    return bool(layers) and layers[-1]


def drawn(grid):
    axes = Figure((3, 3)).subplots()
    draw_field(axes, xr.DataArray(np.zeros(grid.shape), grid.coords, ("y", "x")), RAIN)
    return axes


def scale_bar_km(axes, km_per_unit):
    (bar,) = axes.artists
    return bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width() * km_per_unit


@needs_atlas
@pytest.mark.parametrize(
    ("grid", "town", "land", "water"),
    [
        (square(DUTCH), "Amsterdam", [(5.9, 52.1), (1.2, 52.5)], [(3, 53), (5.3, 52.85)]),
        (
            Grid.from_corner(265, 48, (0.1, 0.1), (100, 150), LONLAT),  # from 0 to 360, as in GRIB
            "Chicago",
            [(-90, 44)],
            [(-87, 43.5)],
        ),
        (square(FIJI), "Suva", [(178, -17.8), (-179.93, -16.8)], [(-179.5, -18.2)]),
    ],
)
def test_land_water_and_towns_are_where_they_belong(grid, town, land, water):
    assert [is_land(grid, *at) for at in land + water] == [True] * len(land) + [False] * len(water)
    assert town in [label.text for label in Geography.of(grid).towns[:10]]


@needs_atlas
def test_a_town_and_a_border_lie_where_pyproj_puts_them():
    project, found = pyproj.Proj(DUTCH), Geography.of(square(DUTCH))
    (amsterdam,) = (town for town in found.towns if town.text == "Amsterdam")
    assert np.hypot(*np.subtract(amsterdam[1:3], project(4.89, 52.373))) < 1000
    three_countries = shapely.Point(project(6.021, 50.754))
    assert shapely.MultiLineString(found.lines["countries"]).distance(three_countries) < 2000


@needs_atlas
@pytest.mark.parametrize(
    "proj", ["+proj=laea +lat_0=-45 +lon_0=-130", "+proj=stere +lat_0=90 +lon_0=0"]
)
def test_open_sea_and_the_pole_are_drawn_without_land(proj):
    assert not drawn(square(proj + " +ellps=WGS84")).texts
    assert not any(rings for _, rings in Geography.of(square(proj + " +ellps=WGS84")).areas)


def test_without_the_extra_there_is_a_graticule_and_a_scale_bar(monkeypatch):
    monkeypatch.setattr(atlas, "PACKAGES", ("not_installed",))
    monkeypatch.setattr(geography, "_remembered", lambda fresh: fresh)
    axes = drawn(square(DUTCH))
    assert not axes.texts
    assert scale_bar_km(axes, 1e-3) == ("100 km", pytest.approx(100, rel=0.01))
    labels = [label.get_text() for label in axes.get_xticklabels()]
    lon, _ = pyproj.Proj(DUTCH)(axes.get_xticks(), [-300e3] * len(labels), inverse=True)
    assert labels == ["2°E", "4°E", "6°E", "8°E"]
    np.testing.assert_allclose(lon, [2, 4, 6, 8], atol=0.01)


def test_without_a_projection_there_is_a_scale_bar():
    axes = drawn(Grid.from_corner(0, 0, (1000, 1000), (40, 60), ""))
    assert (len(axes.texts), len(axes.get_xticks())) == (0, 0)
    assert scale_bar_km(axes, 1e-3) == ("10 km", pytest.approx(10))


def test_a_grid_in_degrees_keeps_its_shape_on_the_ground():
    axes = drawn(Grid.from_corner(10, 61, (0.02, 0.02), (100, 100), LONLAT))
    assert axes.get_aspect() == pytest.approx(2, rel=0.01)


def test_places_keep_their_holes_and_those_off_the_map_are_left_out():
    ring = shapely.box(0, 0, 9e4, 9e4).difference(shapely.box(1e4, 1e4, 1.01e4, 1.01e4))
    river = {"type": "LineString", "coordinates": [[5, 52], [5, 53]]}
    far = {"type": "Point", "coordinates": [20, 40]}
    places = {"ring": ring, "river": river, "gauge": (500, 600), "far": far}
    lines, labels = Geography.of(square(DUTCH)).overlay(places)
    assert [(label.text, label.dot) for label in labels] == [
        ("ring", False),
        ("river", False),
        ("gauge", True),
    ]
    assert len(lines) == 3
    np.testing.assert_allclose(lines[-1][[0, -1]], [[0, 0], [0, 111_270]], atol=20)

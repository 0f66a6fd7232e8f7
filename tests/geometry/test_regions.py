import json
import zipfile

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from prediff import InputError
from prediff.geometry.grid import Grid
from prediff.geometry.places import read_places, unique_names
from prediff.geometry.regions import outline, region_mask

PROJ = "+proj=laea +lat_0=52 +lon_0=5 +ellps=WGS84"
GRID = Grid.from_corner(0, 20_000, (1000, 1000), (20, 30), PROJ)


def geojson(shape):
    return shape.__geo_interface__


def in_km(grid, mapping):
    y, x = (xr.Variable(a.dims, a.values / 1000, {"units": "km"}) for a in (grid.y, grid.x))
    return Grid(y, x, mapping)


def test_long_edges_follow_the_parallels():
    grid = Grid.from_corner(-500e3, 300e3, (10e3, 10e3), (60, 100), PROJ)
    lon, lat = pyproj.Proj(PROJ)(*np.meshgrid(grid.x, grid.y), inverse=True)
    expected = (abs(lon - 5) < 6) & (abs(lat - 52) < 1)
    np.testing.assert_array_equal(region_mask(geojson(shapely.box(-1, 51, 11, 53)), grid), expected)
    assert region_mask(geojson(shapely.box(-180, -90, 180, 90)), grid).all()


def test_a_ring_around_the_grid_has_no_pixel_but_a_speck_has_one():
    ring = shapely.box(4, 51.1, 6.4, 53.1) - shapely.box(4.5, 51.5, 6, 52.5)
    assert not region_mask(geojson(ring), GRID).any()
    speck = shapely.box(3100, 17_100, 3200, 17_200)
    assert np.argwhere(region_mask(speck, GRID)).tolist() == [[2, 3]]


@pytest.mark.parametrize("units", ["m", "km"])
def test_degrees_are_refused_on_a_grid_without_a_projection(units):
    grid = Grid.from_corner(0, 100_000, (1000, 1000), (100, 100), "")
    grid, size = (grid, 1000) if units == "m" else (in_km(grid, {}), 1)
    with pytest.raises(InputError, match="longitude and latitude, but the grid has no projection"):
        region_mask(geojson(shapely.box(5.3, 52.1, 5.9, 52.5)), grid)
    assert region_mask(geojson(shapely.box(0, 0, 20 * size, 10 * size)), grid).sum() == 200


def test_false_easting_is_in_the_units_of_the_grid():
    mapping = {
        "grid_mapping_name": "lambert_azimuthal_equal_area",
        "latitude_of_projection_origin": 52,
        "longitude_of_projection_origin": 5,
        "false_easting": 10.5,
        "false_northing": 4.5,
    }
    mask = region_mask(geojson(shapely.Point(5, 52)), in_km(GRID, mapping))
    assert np.argwhere(mask).tolist() == [[15, 10]]


@pytest.mark.parametrize(("west", "box"), [(260, (-98, 41, -97, 43)), (177, (179, 41, 180, 43))])
def test_longitudes_past_180(west, box):
    grid = Grid.from_corner(west, 45, (0.5, 0.5), (10, 12), "EPSG:4326")
    expected = np.zeros((10, 12), bool)
    expected[4:8, 4:6] = True
    np.testing.assert_array_equal(region_mask(geojson(shapely.box(*box)), grid), expected)


def test_an_outline_that_crosses_itself_keeps_both_halves():
    bow = shapely.Polygon([(0, 0), (20_000, 10_000), (20_000, 0), (0, 10_000)])
    assert region_mask(bow, GRID).sum() == 100


def test_a_mask_has_an_outline():
    mask = np.random.default_rng(0).random(GRID.shape) < 0.3
    assert outline(mask, GRID).area == mask.sum() * 1e6
    np.testing.assert_array_equal(region_mask(outline(mask, GRID), GRID), mask)


@given(st.lists(st.sampled_from(["A", "A (2)", "A (3)", "A (3) (4)", "B"])))
def test_every_place_gets_a_name_of_its_own(names):
    unique = unique_names(names)
    assert len(set(unique)) == len(names)
    assert all(unique[names.index(name)] == name for name in names)


def test_repeated_names_give_separate_places(tmp_path):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": geojson(shapely.Point(x, 52))}
        for x, name in enumerate(["A (3)", "A", "A"])
    ]
    (tmp_path / "a.json").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    found = {name: place.geometry.x for name, place in read_places(tmp_path / "a.json").items()}
    assert found == {"A (3)": 0, "A": 1, "A (4)": 2}


@pytest.mark.parametrize("name", ["a.shp", "a.zip", "a.gpkg"])
def test_gis_files_in_another_projection(tmp_path, name):
    to_dutch = pyproj.Transformer.from_crs("OGC:CRS84", "EPSG:28992", always_xy=True).transform
    box = shapely.transform(
        shapely.box(2000, 10_000, 12_000, 18_000),
        lambda x, y: to_dutch(*pyproj.Proj(PROJ)(x, y, inverse=True)),
        interleaved=False,
    )
    columns = [np.array(["Ĳssel"], object), np.array([7])]
    written = tmp_path / name.replace("zip", "shp")
    about = {"geometry_type": "Polygon", "crs": "EPSG:28992", "encoding": "UTF-8"}
    pyogrio.raw.write(written, shapely.to_wkb([box]), columns, ["RIVER", "ID"], **about)
    if name == "a.zip":
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for part in parts:
                archive.write(part, part.name)
    assert list(read_places(tmp_path / name)) == ["7"]
    mask = region_mask(read_places(tmp_path / name, "river")["Ĳssel"], GRID)
    assert mask.sum() == mask[2:10, 2:12].sum() == 80
    with pytest.raises(InputError, match="has no property 'basin', only RIVER, ID"):
        read_places(tmp_path / name, "basin")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,lon,lat\nZürich,8.5,47.4\n", "utf-8"),
        ("Name;Latitude;Longitude\r\nZürich;47,4;8,5\r\n;;\r\n", "utf-8-sig"),
        ('"name", "lon", "lat"\n"Zürich", 8.5, 47.4', "cp1252"),
        ("name\tlon\tlat\r\nZürich\t8.5\t47.4\r\n", "utf-16"),
    ],
)
def test_points_as_spreadsheets_save_them(tmp_path, text, encoding):
    (tmp_path / "towns.csv").write_bytes(text.encode(encoding))
    places = read_places(tmp_path / "towns.csv")
    assert {k: v.geometry for k, v in places.items()} == {"Zürich": shapely.Point(8.5, 47.4)}


@pytest.mark.parametrize("name", ["a.geojson", "a.shp", "a.csv"])
@pytest.mark.parametrize("text", ["", "<html>", '{"type": "Polygon"}'])
def test_a_damaged_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: not a usable file of places"):
        read_places(tmp_path / name)


def test_a_table_may_have_a_title_and_a_wrong_cell_is_named_by_its_line(tmp_path):
    path, text = tmp_path / "gauges.csv", "Gauges, 2024\n\nname;lon;lat\nA;5,5;52\n;;\nB;n/a;\n"
    path.write_text(text)
    shapes = {name: place.geometry.wkt for name, place in read_places(path).items()}
    assert shapes == {"A": "POINT (5.5 52)", "B": "POINT EMPTY"}
    path.write_text(text + "C;about 5;52\n")
    with pytest.raises(InputError, match="line 7 has about 5 and 52"):
        read_places(path)

import numpy as np
import pyproj
import pytest
import xarray as xr

from prediff import InputError
from prediff.geometry.grid import Grid

UTM_32 = {
    "grid_mapping_name": "transverse_mercator",
    "longitude_of_central_meridian": 9.0,
    "latitude_of_projection_origin": 0.0,
    "scale_factor_at_central_meridian": 0.9996,
    "false_northing": 0.0,
}


def grid_of(y, x, units, mapping=None):
    units = (units, units) if isinstance(units, str) else units
    axes = zip("yx", (y, x), units, strict=True)
    return Grid(*(xr.Variable(a, np.array(v), {"units": u}) for a, v, u in axes), mapping or {})


@pytest.mark.parametrize(
    "mapping",
    [
        UTM_32 | {"false_easting": 500.0},
        UTM_32 | {"false_easting": 500_000.0},
        pyproj.CRS("EPSG:32632").to_cf(),
    ],
)
def test_a_grid_in_km_lies_where_it_would_in_metres(mapping, tmp_path):
    grid = grid_of([5301.0, 5300], [600.0, 601], "km", mapping)
    expected = pyproj.Proj("EPSG:32632")(600_000, 5_300_000, inverse=True)
    np.testing.assert_allclose(grid.to_lonlat(600, 5300), expected, atol=1e-7)
    np.testing.assert_allclose(grid.from_lonlat(*expected), (600, 5300), atol=1e-5)
    assert grid.spacing_km == (1, 1)

    rasterio = pytest.importorskip("rasterio")
    rain = xr.DataArray(np.ones((2, 2)), grid.coords, ("y", "x"), "rain", {"grid_mapping": "crs"})
    rain.to_netcdf(tmp_path / "a.nc")
    with rasterio.open(tmp_path / "a.nc") as image:
        in_gdal = pyproj.Proj(image.crs.to_wkt())(*image.xy(1, 0), inverse=True)
    np.testing.assert_allclose(in_gdal, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("proj", "left", "top", "size"),
    [
        ("+proj=merc +R=6378137", 2e6, 9e6, 2000),
        ("+proj=stere +lat_0=90 +lat_ts=60 +a=6378137 +b=6356752 +units=km", 300, -4000, 1),
        ("EPSG:2263", 1e6, 2e5, 3000),  # in feet
        ("EPSG:4326", 179.9, 60, 0.02),
    ],
)
def test_pixel_size_is_the_distance_on_the_ground(proj, left, top, size):
    grid = Grid.from_corner(left, top, (size, size), (11, 11), proj)
    to_lonlat = pyproj.Transformer.from_crs(proj, "OGC:CRS84", always_xy=True).transform
    middle, below, right = (
        to_lonlat(left + x * size, top - y * size) for x, y in [(5.5, 5.5), (5.5, 6.5), (6.5, 5.5)]
    )
    metres = [pyproj.Geod(ellps="WGS84").inv(*middle, *each)[2] for each in (below, right)]
    np.testing.assert_allclose(np.multiply(grid.spacing_km, 1000), metres, rtol=0.005)
    np.testing.assert_allclose(grid.from_lonlat(*middle), grid.centre)


def test_longitudes_are_found_on_either_side_of_the_date_line():
    grid = grid_of([10.0, 9], [179.0, 180, 181], ("degrees_north", "degrees_east"))
    np.testing.assert_allclose(grid.from_lonlat([179, -179], 9)[0], [179, 181])
    assert grid.to_lonlat(181, 9)[0] == -179
    assert grid.crs.equals("EPSG:4326", ignore_axis_order=True)


def test_a_grid_with_no_projection_has_no_longitude():
    grid = grid_of([1000.0, 0], [0.0, 1000], "m")
    assert grid.crs is None
    with pytest.raises(InputError, match="no projection"):
        grid.from_lonlat(5, 50)


def test_two_radars_with_the_same_coordinates_are_different_grids():
    def around(lon, extra=""):
        return Grid.from_corner(-2e3, 2e3, (1e3, 1e3), (4, 4), f"+proj=aeqd +lon_0={lon}{extra}")

    assert around(150).matches(around(150, " +ellps=GRS80"))
    assert not around(150).matches(around(151))

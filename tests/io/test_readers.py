import shutil

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr

from prediff import InputError, open_radar
from prediff.geometry.grid import Grid

SECOND = np.timedelta64(1, "s")


def save_frames(radar, folder):
    paths = [folder / f"frame{index}.nc" for index in range(len(radar))]
    for frame, path in zip(radar, paths, strict=True):
        frame.to_netcdf(path)
    return paths


@pytest.mark.parametrize(
    ("units", "convert"),
    [
        ("mm/h", lambda r: r),
        ("mm/hr", lambda r: r),
        ("mm hr^-1", lambda r: r),
        ("kg m-2 s-1", lambda r: r / 3600),
        ("kg m**-2 s**-1", lambda r: r / 3600),
        ("m s-1", lambda r: r / 3.6e6),
        ("mm", lambda r: r / 6),
        ("mm/5min", lambda r: r / 12),
        ("dBZ", lambda r: 10 * np.log10(np.maximum(200 * r**1.6, 10**-3.2))),
    ],
)
def test_every_spelling_of_rain_reads_the_same(storm, tmp_path, units, convert):
    storm.copy(data=convert(storm.values)).assign_attrs(units=units).to_netcdf(tmp_path / "a.nc")
    np.testing.assert_allclose(open_radar(tmp_path), storm, rtol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r.transpose("time", "x", "y"),
        lambda r: r.transpose("y", "x", "time"),
        lambda r: r.rename(time="Time", y="Y", x="X"),
        lambda r: r.expand_dims(height=[1500.0], axis=1),
        lambda r: r[::-1],
        lambda r: r.assign_coords(time=r.time.values + np.array([3, -4, 0, 7]) * SECOND),
        lambda r: r.to_dataset().assign(quality=(r.dims, np.ones(r.shape), {"units": "1"})),
    ],
)
def test_other_layouts_read_the_same(storm, tmp_path, change):
    change(storm).to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_equal(open_radar(tmp_path), storm)


def test_classic_netcdf_shuffled_and_repeated_files_read_the_same(storm, tmp_path):
    paths = save_frames(storm, tmp_path)
    storm[1].to_netcdf(tmp_path / "again.nc", format="NETCDF3_CLASSIC")
    xr.testing.assert_equal(open_radar([paths[2], tmp_path, paths[0]]), storm)


def test_at_and_last_choose_frames(storm, tmp_path):
    save_frames(storm, tmp_path)
    xr.testing.assert_equal(open_radar(tmp_path, at="2000-01-01T13:20+01:00", last=2), storm[1:3])
    with pytest.raises(InputError, match="run from 2000-01-01T12:00:00"):
        open_radar(tmp_path, at="2000-01-02T00:00")


def test_impossible_values_become_missing_and_are_counted(storm, tmp_path):
    storm[-1, 5, :5] = [-1, -9999, np.inf, 9.97e36, 8000]
    storm.to_netcdf(tmp_path / "a.nc")
    radar = open_radar(tmp_path)
    assert (
        radar.attrs["invalid_pixels"]
        == radar.isnull().sum()
        == radar[-1, 5, :5].isnull().sum()
        == 5
    )


def test_degree_pixels_are_measured_on_the_ground():
    lat = xr.Variable("y", np.linspace(59.9, 60.1, 11), {"units": "degrees_north"})
    lon = xr.Variable("x", np.arange(5) * 0.04, {"units": "degrees_east"})
    assert Grid(lat, lon).pixel_km == pytest.approx(2.224, rel=1e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f + 1, r"frame3\.nc and .*other\.nc differ"),
        (lambda f: f[:-1], "different grids"),
        (lambda f: f.assign_coords(x=f.x + 1000), "different grids"),
        (lambda f: f.assign_attrs(units="dBZ"), "mix two products"),
        (lambda f: f.drop_attrs(deep=False), r"other\.nc: no units.*--units"),
        (lambda f: f.assign_attrs(units="K"), "'K'.*--units"),
        (lambda f: f.to_dataset().assign(second=f), r"other\.nc: choose one of.*--variable"),
        (lambda f: f.drop_vars("time"), r"other\.nc: no time"),
    ],
)
def test_ambiguous_input_is_refused_by_name(storm, tmp_path, spoil, message):
    save_frames(storm, tmp_path)
    with xr.set_options(keep_attrs=True):
        spoil(storm[-1]).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(InputError, match=message):
        open_radar(tmp_path)


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.7, 0.9999])
def test_a_truncated_file_is_refused_by_name(storm, tmp_path, file_format, kept):
    path = tmp_path / "cut.nc"
    xr.Dataset(coords=storm.coords).assign(rain=storm).to_netcdf(path, format=file_format)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.nc"):
        open_radar(path)


def test_odim_codes_are_decoded(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["dataset1/data1/data"] = np.array([[0, 255], [110, 142]], np.uint8)
        file.create_group("what").attrs.update(
            object=np.bytes_("COMP"), date="20240501", time="120502"
        )
        file.create_group("dataset1/what").attrs.update(quantity="DBZH", gain=0.5, offset=-32.0)
        file.create_group("dataset1/data1/what").attrs.update(nodata=255.0, undetect=0.0)
        file.create_group("where").attrs.update(
            projdef="+proj=laea +lat_0=55 +lon_0=10 +ellps=WGS84",
            UL_lon=10.0,
            UL_lat=55.0,
            xscale=2000.0,
            yscale=1000.0,
        )
    radar = open_radar(tmp_path)
    np.testing.assert_allclose(radar[0], [[0, np.nan], [0.9985, 9.985]], rtol=1e-3)
    np.testing.assert_allclose([radar.x, radar.y], [[1000, 3000], [-500, -1500]], atol=1e-3)
    assert radar.time[0] == np.datetime64("2024-05-01T12:05")


@pytest.mark.parametrize(
    ("pattern", "shape", "missing", "peak", "mean"),
    [
        ("bom/*071000*", (512, 512), 19, 83.7, 3.892),
        ("knmi/*0320.h5", (765, 700), 398_271, 9.96, 0.3397),
        ("odim-opera-2018/*180000.hdf", (2200, 1900), 2_085_857, 1205, None),
        ("odim-cirrus/*010000.hdf", (4400, 3800), 8_208_633, (10**7.8 / 200) ** (1 / 1.6), None),
    ],
)
def test_real_files_read_to_their_check_values(real_data, pattern, shape, missing, peak, mean):
    (frame,) = open_radar((real_data / "formats").glob(pattern)).values
    assert (frame.shape, np.isnan(frame).sum()) == (shape, missing)
    assert np.nanmax(frame) == pytest.approx(peak, rel=1e-3)
    assert mean is None or np.nanmean(frame) == pytest.approx(mean, rel=1e-3)


@pytest.mark.parametrize("folder", ["knmi", "knmi-reflectivity"])
def test_the_knmi_grid_has_the_corner_that_the_file_states(real_data, folder):
    radar = open_radar(real_data / "formats" / folder, last=1)
    projection = pyproj.Proj(pyproj.CRS.from_cf(radar["crs"].attrs))
    corner = projection(float(radar.x[-1]) + 500, float(radar.y[0]) + 500, inverse=True)
    np.testing.assert_allclose(corner, (10.856, 55.389), atol=0.002)


def test_knmi_reflectivity_without_echo_is_dry_not_missing(real_data):
    path = real_data / "formats/knmi-reflectivity/202101072005.hf5"
    with h5py.File(path) as file:
        codes = file["image1/image_data"][:]
    (frame,) = open_radar(path).values
    np.testing.assert_array_equal(np.isnan(frame), codes == 255)
    assert not frame[codes == 0].any()


def test_a_rate_and_a_total_are_not_mixed(real_data, tmp_path):
    folder = real_data / "formats/odim-nimbus"
    with pytest.raises(InputError, match=r"T_PA.*T_PA.*amount over 60 min"):
        open_radar(folder)
    total = shutil.copy(folder / "T_PASH22_C_EUOC_20241126010000.hdf", tmp_path)
    with h5py.File(total) as file:
        assert open_radar(total).max() == pytest.approx(file["dataset1/data1/data"][:].max())

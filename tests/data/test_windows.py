from datetime import date

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.utils.data import DataLoader

import prediff
from prediff.data import windows as drawing
from prediff.data.datasets import RadarWindows, SevirWindows
from prediff.data.frames import FrameCache
from prediff.data.pool import pool_at
from prediff.data.sevir.vil import rain_to_vil
from prediff.geometry.lagrangian import despeckle
from prediff.io.series import open_series


def frames(window):
    return np.concatenate([window.past, window.future])


def test_a_window_depends_on_the_seed_and_its_number_alone(archive):
    windows = RadarWindows(archive, pixels=40, length=6)
    loaded = list(
        DataLoader(RadarWindows(archive, pixels=40, length=6, cache_gb=0), None, num_workers=2)
    )
    assert len(loaded) == len(list(windows)) == 6
    for number in reversed(range(6)):
        np.testing.assert_array_equal(frames(windows[number]), frames(loaded[number]))
    sums = {np.nansum(frames(w[k])) for w in (windows, windows.replace(seed=1)) for k in range(6)}
    assert len(sums) == 12


def test_no_frame_of_a_validation_date_is_trained_on(archive):
    windows = RadarWindows(archive, validation_dates=["2000-01-02"])
    assert windows.validation.dates == [date(2000, 1, 2)]
    assert windows.dates == [date(2000, 1, day) for day in (1, 3, 4, 5, 6)]
    by_share = RadarWindows(archive, validation_dates=["1999-01-01"], validation_share=1 / 3)
    assert len(by_share.validation.dates) == 2


@pytest.mark.parametrize("kept_frames", [0, 2, 5])
def test_the_cache_gives_despeckled_frames_and_decodes_each_once(
    tmp_path, monkeypatch, kept_frames
):
    storm = prediff.simulate_storm(0, shape=(40, 50), frames=5, wet_share=0.9)
    storm.values[np.random.default_rng(0).random(storm.shape) < 0.2] = np.nan
    storm.to_netcdf(tmp_path / "a.nc")
    series = open_series(tmp_path / "a.nc")
    cache, region = FrameCache([series], (kept_frames + 0.5) * 4000 / 1e9), np.s_[1:20, 30:70]
    expected = np.stack([despeckle(frame) for frame in series.read(range(5))[0]])[:, *region]
    np.testing.assert_allclose(cache.read(series, range(5), region), expected, 1e-3, 1e-6)
    read, asked = series.read, []
    monkeypatch.setattr(series, "read", lambda at, *rest: asked.extend(at) or read(at, *rest))
    np.testing.assert_allclose(cache.read(series, range(5), region), expected, 1e-3, 1e-6)
    assert asked == list(range(kept_frames, 5))


def test_the_blur_is_gaussian_and_keeps_the_coverage():
    image = np.random.default_rng(0).random((40, 40), np.float32)
    np.testing.assert_allclose(
        drawing._blur(image, 1.2), ndimage.gaussian_filter(image, 1.2, mode="mirror"), atol=1e-3
    )
    even = np.where(image < 0.3, np.nan, np.float32(2))
    np.testing.assert_allclose(drawing._blur(even, 1.2), even, rtol=1e-5)


@given(st.integers(0, 1000))
def test_varied_intensities_keep_their_order_and_the_producers_cap(seed):
    rates = np.float32([[0, 0.1, 1, 10, 50, 100, 128]])
    drawing._vary_intensity(rates, np.random.default_rng(seed))
    assert (np.diff(rates) > 0).all()
    assert rates[0, [0, -2, -1]].tolist() == [0, 100, 128]


def test_about_an_eighth_of_augmented_windows_are_blurred(archive, monkeypatch):
    sigmas = set()
    monkeypatch.setattr(drawing, "_blur", lambda image, sigma: sigmas.add(sigma) or image)
    windows = RadarWindows(archive, pixels=16, length=300)
    list(windows.replace(augmentation="turns", length=40))
    assert not sigmas
    list(windows)
    assert 20 < len(sigmas) < 55
    assert 0.6 <= min(sigmas) < max(sigmas) <= 1.5


def test_a_frame_that_an_outage_left_dry_is_unobserved(tmp_path):
    storm = prediff.simulate_storm(0, shape=(128, 128), frames=7, step_minutes=5, wet_share=0.9)
    storm[5] = 0
    storm.to_netcdf(tmp_path / "a.nc")
    future = RadarWindows(tmp_path, augmentation=None)[0].future
    assert np.isnan(future).all(axis=(1, 2)).tolist() == [False, True, False]


@given(st.integers(1, 600), st.floats(0.1, 40), st.integers(0, 10_000))
def test_the_pool_fills_and_then_moves_on_at_its_rate(size, stay, step):
    pool, following = pool_at(step, size, stay), pool_at(step + 1, size, stay)
    assert min(size, 32) <= len(pool) <= len(following) <= size
    assert pool.start <= following.start
    full, later = pool_at(step + 300, size, stay), pool_at(step + 1300, size, stay)
    assert len(full) == size
    assert later.start - full.start == pytest.approx(1000 / stay, abs=1)


def test_sevir_windows_are_the_published_ones_as_rain(tmp_path):
    codes = np.random.default_rng(0).integers(0, 255, (2, 12, 12, 49), np.uint8)
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/a.h5", "w") as file:
        file["vil"] = codes
    rows = ["S1,a.h5,0,vil,2018-05-01 12:00:00,0", "S2,a.h5,1,vil,2019-03-01 12:00:00,0"]
    header = "id,file_name,file_index,img_type,time_utc,pct_missing"
    (tmp_path / "CATALOG.csv").write_text("\n".join([header, *rows]))
    windows = SevirWindows(tmp_path, augmentation=None)
    for event, window in zip(codes, (windows[0], windows.validation[0]), strict=True):
        drawn = np.rint(rain_to_vil(frames(window))).transpose(1, 2, 0)
        assert len(window.past) == 13
        assert any(np.array_equal(drawn, event[..., first : first + 25]) for first in (0, 12, 24))

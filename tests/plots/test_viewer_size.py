import base64
import json
import re
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prediff import InputError
from prediff.geometry.grid import Grid
from prediff.plots.colours import RAIN
from prediff.plots.viewer import plot_viewer
from prediff.plots.viewer.packing import MISSING, Code

CODE = Code(RAIN, 3, [0.7, 12])


def packed_rain(path):
    return json.loads(re.search(r'id="rain">(.*?)</script>', path.read_text("utf-8"))[1])


@given(st.floats(0.125, 500, width=32) | st.sampled_from([*RAIN.levels, 0.7, 12]))
def test_a_code_keeps_the_class_and_nearly_the_value(rate):
    (code,) = CODE(np.float32([rate]))
    assert CODE.to_json()["values"][code] == pytest.approx(rate, rel=0.2)
    for level in (*RAIN.levels, 0.7, 12):
        assert (CODE.edges[code - 1] >= level) == (np.float32(rate) >= np.float32(level))


def test_twenty_members_of_rain_everywhere_fit_in_five_megabytes(forecast_of, tmp_path):
    noise = np.random.default_rng(0).lognormal(0, 1.5, (12, 512, 512)).astype("f4")
    grid = Grid.from_corner(-256e3, 256e3, (1000, 1000), (512, 512), "EPSG:3035")
    forecast = forecast_of(np.broadcast_to(noise, (20, *noise.shape)), grid)
    plot_viewer(forecast, None, tmp_path / "viewer.html")
    assert 4e6 < (tmp_path / "viewer.html").stat().st_size < 5e6
    assert len(packed_rain(tmp_path / "viewer.html")["members"]) == 20


def test_the_size_holds_when_later_members_are_the_wet_ones(forecast_of, tmp_path):
    rates = np.random.default_rng(0).lognormal(0, 1.5, (20, 12, 50, 60)).astype("f4")
    rates[0] = 0
    plot_viewer(forecast_of(rates), None, tmp_path / "viewer.html", megabytes=0.3)
    assert 0.25e6 < (tmp_path / "viewer.html").stat().st_size < 0.3e6
    with pytest.raises(InputError, match="no room"):
        plot_viewer(forecast_of(rates), None, tmp_path / "viewer.html", megabytes=0.01)


def test_a_small_forecast_keeps_every_pixel_north_up(forecast, tmp_path):
    plot_viewer(forecast.isel(y=slice(None, None, -1)), None, tmp_path / "viewer.html")
    rain = packed_rain(tmp_path / "viewer.html")
    steps = np.frombuffer(zlib.decompress(base64.b64decode(rain["members"][0])), "u1")
    codes = steps.reshape(-1, 60).cumsum(0, "u1").reshape(7, 50, 60)
    rates = forecast["precip_intensity"][0].values
    np.testing.assert_array_equal(codes[:6] == MISSING, np.isnan(rates))
    np.testing.assert_array_equal(codes[:6] == 0, rates == 0)

import re

import numpy as np
import pytest
import xarray as xr

import prediff
from prediff.geometry.grid import Grid
from prediff.io.series import radar_array
from prediff.plots import atlas
from prediff.plots.colours import PROBABILITY, RAIN
from prediff.plots.viewer import plot_viewer

expect = pytest.importorskip("playwright.sync_api").expect
PLACE = "<img src=x onerror=alert(1)></script>"
MIDDLE, WEST, EAST = (0.5, 0.5), (0.3, 0.4), (0.75, 0.4)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    """200 km around Utrecht, with four frames up to 12:00 and six leads of 10 minutes.

    The radar shows 1.1 mm/h. Member m has 3 (m + 1) mm/h up to 20 km east of the middle, and then
    drizzle. The northern edge has no radar, and the southern is inflow.
    """
    proj = "+proj=laea +lat_0=52.09 +lon_0=5.12 +ellps=WGS84"
    grid = Grid.from_corner(-100_000, 100_000, (4000, 4000), (50, 50), proj)
    times = np.datetime64("2024-07-01T11:30", "s") + np.timedelta64(600, "s") * np.arange(10)
    radar = radar_array(np.full((10, 50, 50), 1.1, "f4"), times, grid)
    forecast = prediff.load_forecaster("persistence").forecast(radar[:4], members=1)
    rates = np.full((4, 6, 50, 50), 0.02, "f4")
    rates[..., :30] = 3 * np.arange(1, 5)[:, None, None, None]
    rates[..., :6, :] = np.nan
    forecast = forecast.drop_dims("realization").assign_coords(realization=range(4))
    forecast["precip_intensity"] = xr.Variable(("realization", "time", "y", "x"), rates)
    forecast["unobserved_inflow"][:] = (np.arange(50) >= 42)[:, None]
    path = tmp_path_factory.mktemp("viewer") / "viewer.html"
    plot_viewer(forecast, radar, path, places={PLACE: (50_000, -40_000)}, title=PLACE)
    return path


@pytest.fixture
def open_viewer(open_page, viewer):
    def open_viewer(screen="desktop"):
        page = open_page(viewer, screen)
        expect(page.locator("#readout")).to_contain_text("Point at the map")
        return page

    return open_viewer


def spot(page, at, panel="Rain"):
    """The screen position of a share of the square map's width and height, when all is shown."""
    box = page.locator(f"[data-panel={panel}] canvas").bounding_box()
    side = min(box["width"], box["height"])
    return [
        box[corner] + box[size] / 2 + (share - 0.5) * side
        for corner, size, share in zip("xy", ("width", "height"), at, strict=True)
    ]


def colour_at(page, at, panel="Rain"):
    """The most common colour of the canvas there, once it has been drawn."""
    script = """async (canvas, [x, y]) => {
      await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
      const box = canvas.getBoundingClientRect();
      return [...canvas.getContext("2d").getImageData(x - box.x - 8, y - box.y - 8, 16, 16).data];
    }"""
    pixels = page.locator(f"[data-panel={panel}] canvas").evaluate(script, spot(page, at, panel))
    colours, counts = np.unique(np.reshape(pixels, (-1, 4))[:, :3], axis=0, return_counts=True)
    return "#" + bytes(colours[counts.argmax()].tolist()).hex()


def read(page, at):
    page.mouse.move(*spot(page, at))
    return page.inner_text("#readout")


def rain_colour(level):
    return RAIN.colours[RAIN.levels.index(level)]


def test_the_maps_and_the_readout_follow_the_pickers(open_viewer):
    page = open_viewer()
    assert page.inner_text("h1").startswith(PLACE)
    assert page.inner_text("output") == "12:10 UTC (+10 min)"
    assert colour_at(page, WEST) == rain_colour(2)
    assert colour_at(page, WEST, "Observed") == rain_colour(1)
    page.select_option("#member", label="Member 3")
    page.select_option("#level", label="5 mm/h")
    assert colour_at(page, WEST) == rain_colour(10)
    assert colour_at(page, WEST, "Chance") == PROBABILITY.colours[PROBABILITY.levels.index(0.7)]
    place, *values = read(page, MIDDLE).split(" · ")
    assert place.endswith("Utrecht, " * atlas.is_installed() + "52.09°N 5.12°E")
    assert values == ["Member 3: 11 mm/h", "Chance of ≥ 5 mm/h: 75%", "Radar: 1.1 mm/h"]
    assert "Member 3: under 0.1 mm/h · Chance of ≥ 5 mm/h: 0%" in read(page, EAST)
    assert "Member 3: no radar" in read(page, (0.5, 0.08))
    assert "Unknown: from outside coverage" in read(page, (0.5, 0.9))
    assert read(page, (0.75, 0.7)).startswith(PLACE)

    page.select_option("#quantity", "total")
    page.select_option("#level", label="5 mm in total")
    for frame, total, chance in ((9, 12, 75), (6, 6, 25), (4, 2, 0)):
        page.fill("#lead", str(frame))
        _, member, chances, _ = read(page, WEST).split(" · ")
        assert float(member.split()[2]) == pytest.approx(total, rel=0.1)
        assert chances == f"Chance of ≥ 5 mm: {chance}%"
    page.fill("#lead", "0")
    assert page.inner_text("output") == "11:30 UTC (-30 min)"
    assert colour_at(page, WEST) == colour_at(page, EAST, "Chance") == rain_colour(1)


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_after_back_the_pickers_and_the_maps_agree(open_viewer, viewer, screen):
    page = open_viewer(screen)
    page.select_option("#member", label="Member 3")
    if screen == "phone":
        page.get_by_role("button", name="Chance").tap()
    page.select_option("#level", label="5 mm/h")
    page.fill("#lead", "6")
    (other := viewer.with_name("other.html")).write_text("another page")
    page.goto(other.as_uri())
    page.go_back()
    expect(page.locator(".stamp")).to_have_text(
        ["Member 3 at 12:30", "Chance of ≥ 5 mm/h at 12:30", "Radar at 12:30"]
    )
    values = [page.input_value(control) for control in ("#member", "#level", "#lead")]
    assert values == ["3", "rate 5", "6"]
    assert colour_at(page, WEST, "Chance") == PROBABILITY.colours[PROBABILITY.levels.index(0.7)]


def test_moving_the_slider_pauses_play(open_viewer):
    page = open_viewer()
    page.clock.install()
    page.click("#play")
    page.clock.run_for(800)
    assert page.input_value("#lead") != "4"
    page.fill("#lead", "2")
    page.clock.run_for(800)
    assert (page.input_value("#lead"), page.inner_text("#play")) == ("2", "Play")


def test_the_wheel_zooms_and_a_drag_pans_all_maps(open_viewer):
    page = open_viewer()
    before = read(page, WEST).split(" · ")[0]
    page.mouse.wheel(0, -300)
    expect(page).to_have_url(re.compile(r"view=\d+[.\d]*_\d+[.\d]*_2"))
    assert read(page, WEST).split(" · ")[0] == before
    assert "Member 0: 3." in read(page, EAST)  # The edge of the rain has moved beyond it.
    page.mouse.down()
    page.mouse.move(*spot(page, WEST), steps=2)
    page.mouse.up()
    assert page.locator("#plume").is_hidden()
    assert "under 0.1 mm/h" in read(page, EAST)
    assert colour_at(page, EAST, "Chance") not in PROBABILITY.colours
    page.get_by_label("Show all").first.click()
    assert read(page, WEST).split(" · ")[0] == before


def test_the_keyboard_reads_values_and_opens_a_plume_that_is_not_scaled_up(open_viewer):
    page = open_viewer()
    page.locator("figure canvas").first.focus()
    page.keyboard.press("Enter")
    rate, total = page.locator("#plume canvas").all()
    expect(total).to_have_attribute("aria-label", re.compile(r"to 13:00: median 7\.\d mm"))
    for _ in range(3):
        page.keyboard.press("Shift+ArrowRight")
    assert "Member 0: under 0.1 mm/h" in page.inner_text("#readout")
    page.keyboard.press("Enter")
    expect(rate).to_have_attribute("aria-label", re.compile("median under 0.1 mm/h.* axis to 4$"))
    page.keyboard.press("Escape")
    assert page.locator("#plume").is_hidden()


@pytest.mark.parametrize(("screen", "maps"), [("phone", 1), ("tablet", 3)])
def test_a_tap_opens_the_plume_and_everything_stays_in_view(open_viewer, screen, maps):
    page = open_viewer(screen)
    page.touchscreen.tap(*spot(page, WEST))
    expect(page.locator("#plume")).to_be_visible()
    assert "Member 0: 3." in page.inner_text("#readout")
    size = page.viewport_size
    for turned in (size, {"width": size["height"], "height": size["width"]}):
        page.set_viewport_size(turned)
        parts = "#play, #lead, output, #readout, #plume, select:visible, figure:visible"
        for box in (part.bounding_box() for part in page.locator(parts).all()):
            assert 0 <= box["x"] < box["x"] + box["width"] <= turned["width"]
            assert 0 <= box["y"] < box["y"] + box["height"] <= turned["height"]
        extent = "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
        assert page.evaluate(extent) == list(turned.values())
        boxes = [canvas.bounding_box() for canvas in page.locator("figure canvas:visible").all()]
        sizes = np.array([(box["width"], box["height"]) for box in boxes])
        assert len(sizes) == maps
        assert np.ptp(sizes, axis=0).max() < 1
        assert sizes.min() > 200


def test_two_fingers_zoom(open_viewer):
    page = open_viewer("phone")
    touch, (x, y) = page.context.new_cdp_session(page), spot(page, MIDDLE)
    for kind, reach in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
        points = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1) if reach]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page).to_have_url(re.compile(r"view=[\d.]+_[\d.]+_3$"))
    assert page.locator("#plume").is_hidden()

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from PIL import Image

import prediff
from prediff import InputError
from prediff.plots.animation import plot_animation
from prediff.plots.colours import PROBABILITY, RAIN, TOTAL
from prediff.plots.panels import plot_overview, plot_probabilities
from prediff.plots.plume import plot_plume
from prediff.plots.single import plot_map

NORTH_WEST, NORTH_EAST = (-110_000, 60_000), (50_000, 35_000)


def colours_at(figure, *points):
    """The most common colour that is really drawn around each point of the first map."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())[::-1])
    boxes = [(x - 9, y - 9, x + 9, y + 9) for x, y in figure.axes[0].transData.transform(points)]
    return [to_hex(np.divide(max(picture.crop(box).getcolors(400))[1], 255)) for box in boxes]


def shown(figure, index=0):
    return figure.axes[index].images[0].get_array().filled(np.nan)


def hatched_boxes(axes):
    marks = [each for each in axes.collections if getattr(each, "hatches", None)]
    return [each.get_paths()[0].get_extents().extents for each in marks]


@pytest.mark.parametrize("flipped", [{}, {"y": slice(None, None, -1), "x": slice(None, None, -1)}])
def test_a_map_has_the_right_colour_in_the_right_place(forecast, flipped):
    figure = plot_map(forecast.isel(flipped), "precip_intensity", member=1, lead=20)
    wet, dry = colours_at(figure, NORTH_WEST, NORTH_EAST)
    assert wet == RAIN.colours[RAIN.levels.index(10)]
    assert dry not in RAIN.colours
    assert figure.axes[0].get_title() == "Rain rate of member 1 at 12:20 UTC (+20 min)"
    np.testing.assert_allclose(hatched_boxes(figure.axes[0]), [[-118e3, -98e3, -80e3, -60e3]])


@pytest.mark.parametrize("scale", [RAIN, TOTAL, PROBABILITY])
def test_a_value_at_a_level_has_the_colour_above_it(scale):
    levels = np.float32(scale.levels[: len(scale.colours)])
    assert [to_hex(colour) for colour in scale.cmap(scale.norm(levels))] == scale.colours
    assert scale.cmap(scale.norm(levels[:1] * 0.99))[0, 3] == 0


def test_the_chance_of_any_threshold_is_counted_from_the_members(forecast):
    figure = plot_map(forecast, "exceedance_probability", threshold=18)
    np.testing.assert_array_equal(shown(figure)[[0, 0, -1], [0, -1, -1]], [0.5, 0, np.nan])
    assert colours_at(figure, NORTH_WEST) == [PROBABILITY.colours[PROBABILITY.levels.index(0.5)]]


def test_a_total_names_its_period_and_is_hatched_where_any_lead_is_unknown(forecast):
    products = prediff.product_maps(forecast, durations=[10, 30, 60], amounts=[1, 10]).to_dataset()
    figure = plot_map(products, "total_probability", lead=30, amount=10, timezone="Europe/Berlin")
    assert (
        figure.axes[0].get_title() == "Chance of at least 10 mm from 14:00 to 14:30 CEST (+30 min)"
    )
    assert figure.get_suptitle() == "Nowcast, from 2024-07-01 14:00 CEST"
    assert shown(figure)[0, 0] == 0.25  # The totals are 3, 6, 9 and 12 mm.
    assert len(hatched_boxes(figure.axes[0])) == 1
    assert not hatched_boxes(plot_map(products, "total_mean", lead=10).axes[0])


def test_an_extent_in_degrees_cuts_the_map(forecast):
    axes = plot_map(forecast, "precip_intensity", extent=(5.12, 52.09, 6, 52.5)).axes[0]
    np.testing.assert_allclose([*axes.get_xlim(), *axes.get_ylim()], [0, 60e3, 0, 46e3], atol=2000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lead": 25}, "no lead 25, only 10, 20, 30, 40, 50, 60"),
        ({"member": 4}, "no member 4, only 0, 1, 2, 3"),
        ({"amount": 5}, "precip_intensity has no amount"),
        ({"extent": (6, 52, 5, 53)}, "WEST,SOUTH,EAST,NORTH"),
        ({"extent": (52, 5, 53, 6)}, "corners lie from 3.4 to 6.9 degrees east"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_a_choice_that_is_not_there_is_refused(forecast, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plot_map(forecast, "precip_intensity", tmp_path / "map.png", **options)
    assert not list(tmp_path.iterdir())


def test_the_overview_has_a_row_for_each_thing_and_clock_times(forecast, radar):
    figure = plot_overview(forecast, radar, members=1, threshold=12)
    rows = {figure.axes[i].get_ylabel(): shown(figure, i)[0, 0] for i in (0, 4, 8, 12)}
    assert rows == {
        "Radar up to the start": 3,
        "What happened": 3,
        "Member 0": 6,
        "Chance of ≥ 12 mm/h": 0.75,
    }
    titles = [figure.axes[index].get_title() for index in (0, 2, 7)]
    assert titles == ["11:40 UTC (-20 min)", "12:00 UTC (start)", "13:00 UTC (+60 min)"]


def test_scans_at_uneven_times_are_shown_at_their_nearest_lead(forecast, radar):
    scans = radar[[2, 4, 5, 8]] * np.arange(1, 5)[:, None, None]
    scans["time"] = scans["time"] + np.array([0, 2, -3, 6], "m8[m]")
    figure = plot_overview(forecast, scans, members=1)  # at +20, +30, +50 and +60 minutes
    np.testing.assert_array_equal([shown(figure, i)[0, 0] for i in (4, 5, 7)], [6, 9, np.nan])


def test_radar_on_another_grid_is_refused(forecast, radar):
    with pytest.raises(InputError, match="not on the forecast's grid"):
        plot_overview(forecast, radar.assign_coords(x=radar["x"] + 8000))


def test_a_scenario_says_so_and_has_no_probabilities(forecast):
    scenario = forecast.assign_attrs(guidance="wetter")
    figure = plot_overview(scenario, members=1, title="Exercise")
    assert "not a forecast" in figure.get_suptitle()
    assert [axes.get_ylabel() for axes in figure.axes if axes.get_ylabel()] == ["Member 0", "mm/h"]
    with pytest.raises(InputError, match="a scenario has no probabilities"):
        plot_probabilities(scenario)


def test_the_animation_goes_from_the_radar_to_the_member(forecast, radar, tmp_path):
    plot_animation(forecast.isel(time=[0]), radar[1:3], tmp_path / "loop.gif", members=1)

    def share_of(picture, level):
        colour = Image.new("RGB", (1, 1), RAIN.colours[RAIN.levels.index(level)]).getpixel((0, 0))
        return (np.abs(np.array(picture.convert("RGB"), int) - colour).max(-1) < 8).mean()

    with Image.open(tmp_path / "loop.gif") as loop:
        assert loop.n_frames == 3
        assert share_of(loop, 2) > 0.3 > 0.01 > share_of(loop, 5)
        loop.seek(2)
        assert share_of(loop, 5) > 0.07 > 0.01 > share_of(loop, 2)


def test_a_nearly_dry_plume_is_not_scaled_up(forecast):
    forecast["precip_intensity"] *= np.float32(0.002)
    for axes in plot_plume(prediff.place_series(forecast, {"gauge": NORTH_WEST})).axes:
        highest = max(line.get_ydata().max() for line in axes.lines[:4])
        assert 0 < highest < 0.05 * axes.get_ylim()[1]


def test_a_plume_shows_the_members_and_the_radar(forecast, radar):
    series = prediff.place_series(forecast, {"gauge": NORTH_WEST}, observed=radar)
    rate, total = plot_plume(series, timezone="Asia/Tokyo").axes
    assert [line.get_ydata()[-1] for line in total.lines[:5]] == pytest.approx([6, 12, 18, 24, 15])
    assert rate.lines[-1].get_xydata().tolist() == [[-20, 3], [-10, 3], [0, 3]]
    assert total.xaxis.get_major_formatter()(30, 0) == "21:30\n+30"

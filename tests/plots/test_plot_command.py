import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import prediff
from prediff import InputError
from prediff.cli import app
from prediff.plots import atlas, single


@pytest.fixture
def plot(forecast, radar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast.to_netcdf("f.nc")
    radar.to_netcdf("radar.nc")
    return lambda line: CliRunner().invoke(app, f"plot {line}", catch_exceptions=False)


@pytest.fixture
def maps(monkeypatch):
    """The large maps that were made, which are not written."""
    made = []
    monkeypatch.setattr(single, "save_figure", lambda figure, *_: made.append(figure.axes[0]))
    return made


@pytest.mark.parametrize(
    ("options", "title", "value"),
    [
        ("--amount 10", "Chance of at least 10 mm from 12:00 to 13:00", 0.75),
        ("--amount 10 --lead 30", "Chance of at least 10 mm from 12:00 to 12:30", 0.25),
        ("--threshold 20 --lead 10", "Chance of at least 20 mm/h at 12:10", 0.25),
        ("--threshold 7 --radius 8", "Chance of at least 7 mm/h within 8 km at 13:00", 0.75),
        ("--member 2", "Rain rate of member 2", 18),
        ("--kind map", "Mean rain rate", 15),
        ("--map total_quantile --quantile 1", "100% quantile of the total", 24),
        ("--variable total --member 1 --extent 3,52.2,4.5,53", "Total of member 1", 12),
    ],
)
def test_any_product_is_mapped_straight_from_a_forecast(plot, maps, options, title, value):
    plot(f"f.nc -o map.png {options}")
    assert maps[0].get_title().startswith(title)
    assert maps[0].images[0].get_array()[0, 0] == pytest.approx(value)


def test_every_variable_of_a_products_file_is_mapped(plot, maps, forecast):
    prediff.product_maps(forecast).save("products.nc")
    names = single.map_names(prediff.product_maps(forecast).to_dataset())
    for name in names:
        plot(f"products.nc -o map.png --map {name}")
    assert len({axes.get_title() for axes in maps}) == len(names) >= 9
    with pytest.raises(InputError, match=r"^products\.nc: there is no amount 7, only 1, 5, 10, 20"):
        plot("products.nc -o map.png --amount 7")
    with pytest.raises(InputError, match="the viewer needs a forecast"):
        plot("products.nc -o viewer.html")


def test_a_vector_map_names_towns_and_places_as_text(plot, tmp_path):
    (tmp_path / "gauges.csv").write_text("name,lon,lat\n$a^b$ <&,4.0,52.7\n")
    plot("f.nc -o map.SVG --member 0 --places gauges.csv")
    drawing = (tmp_path / "map.SVG").read_text("utf-8")
    assert "$a^b$ &lt;&amp;" in drawing
    assert ("Amsterdam" in drawing) == atlas.is_installed()
    plot("f.nc -o plume.pdf --lonlat 4,52.7 --observed radar.nc")
    assert (tmp_path / "plume.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "rows"),
    [("--members 1 --observed radar.nc", 4), ("--kind members", 4), ("--kind probability", 1)],
)
def test_panels_have_their_rows(plot, tmp_path, options, rows):
    plot(f"f.nc -o panels.png {options}")
    with Image.open(tmp_path / "panels.png") as picture:
        assert picture.height // 268 == rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f.nc -o a.gif --lonlat 5,52", "the animation has no use for --lonlat"),
        ("f.nc -o a.html --kind members", "the viewer has no use for --kind"),
        ("f.nc -o a.png --kind members --lead 30", "no use for --lead"),
        ("f.nc -o a.png --map totals", "choose from .*total_mean"),
        ("f.nc -o a.png --extent 5,52,x", "expected four numbers"),
        ("f.nc -o a.png --point 115000,-95000", "no radar coverage"),
        ("f.nc -o notes.html", "not prediff's viewer"),
        ("f.nc -o radar.nc", "must be a file ending in .png"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(plot, tmp_path, line, message):
    (tmp_path / "notes.html").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        plot(line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_damaged_forecast_is_named(plot, forecast, tmp_path):
    forecast["precip_intensity"] += np.random.default_rng(0).random((4, 6, 50, 60), "f4")
    forecast.to_netcdf("f.nc", encoding={"precip_intensity": {"zlib": True}})
    with (tmp_path / "f.nc").open("r+b") as file:
        file.seek(100_000)
        file.write(bytes(1000))
    with pytest.raises(InputError, match=r"^f\.nc: damaged"):
        plot("f.nc -o a.png")

"""Draws docs/nowcast.png: the latest radar, one member, and the chance of an amount in the hour.

The README's picture is of DWD's composites (RY) from 16:30 to 16:45 UTC on 4 June 2025, a day that
the default model was not trained on:

    python scripts/readme_picture.py FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import prediff
from prediff.plots.captions import clock, moment
from prediff.plots.colours import PROBABILITY, RAIN
from prediff.plots.extent import shown_part
from prediff.plots.maps import draw_field, hatch, rain_colorbar
from prediff.plots.sheet import Sheet

AMOUNT_MM = 5
MARGIN_DEGREES = np.array([-1.2, -0.8, 0.3, 0.2])  # Rain comes in from the south-west.


def draw(sheet: Sheet) -> Figure:
    forecast, radar = sheet.data, sheet.observed
    start, end = radar["time"].values[-1], forecast["time"].values[-1]
    products = prediff.product_maps(
        forecast, amounts=[AMOUNT_MM], variables=["total_probability", "total_unobserved_inflow"]
    ).to_dataset()
    figure = sheet.figure(13, 3.8 * sheet.aspect + 0.9)
    panels = figure.subplots(1, 3, squeeze=False)
    now, member, chance = panels[0]
    draw_field(now, radar[-1], RAIN)
    now.set_title(f"Radar at {clock(start)} UTC")
    draw_field(member, forecast["precip_intensity"][0, -1], RAIN)
    hatch(member, forecast["unobserved_inflow"][-1])
    member.set_title(f"One of {forecast.sizes['realization']} members at {moment(forecast, end)}")
    draw_field(chance, products["total_probability"][0, 0], PROBABILITY)
    hatch(chance, products["total_unobserved_inflow"][0])
    chance.set_title(f"Chance of at least {AMOUNT_MM} mm by {clock(end)}")
    rain_colorbar(figure, now.images[0], panels[:, :2])
    rain_colorbar(figure, chance.images[0], panels[:, 2:], PROBABILITY)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("radar", type=Path, help="radar files with a map projection")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parents[1] / "docs/nowcast.png"
    )
    parser.add_argument("--extent", type=float, nargs=4, default=(7.1, 47.2, 12.5, 50.9))
    parser.add_argument("--credit", default="Deutscher Wetterdienst", help="the radar's producer")
    parser.add_argument("--model", default="default")
    parser.add_argument("--members", type=int, default=20)
    arguments = parser.parse_args()

    radar = prediff.open_radar(arguments.radar, last=4).assign_attrs(source=arguments.credit)
    radar = radar.isel(shown_part(radar, MARGIN_DEGREES + arguments.extent))
    forecast = prediff.load_forecaster(arguments.model).forecast(radar, members=arguments.members)
    canvas = FigureCanvasAgg(draw(Sheet(forecast, radar, extent=arguments.extent)))
    canvas.figure.set_dpi(120)
    canvas.draw()
    # A palette makes the file much smaller.
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(arguments.output, optimize=True)


if __name__ == "__main__":
    main()

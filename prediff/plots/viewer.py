"""A self-contained page with a lead slider and pickers for member and threshold."""

import base64
import io
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np
import xarray as xr
from matplotlib.colors import to_rgb
from PIL import Image

from prediff.atomic import atomic_write
from prediff.geometry.grid import Grid
from prediff.plots.maps import LEGEND, NO_COVERAGE, PROBABILITY, RAIN, Scale, headline, north_up

HATCH_COLOUR = "#777777"


def plot_viewer(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int = 20,
) -> None:
    inflow = [north_up(flag) > 0 for flag in forecast["unobserved_inflow"]]

    def pictures(fields: xr.DataArray, scale: Scale, hatched: bool = True) -> list[str]:
        return [
            _picture(north_up(f), scale, flag & hatched)
            for f, flag in zip(fields, inflow, strict=True)
        ]

    panels = {
        "Member": {
            str(int(m["realization"])): pictures(m, RAIN)
            for m in forecast["precip_intensity"][:members]
        }
    }
    if "exceedance_probability" in forecast:
        panels["Chance of at least"] = {
            f"{float(p['threshold']):g} mm/h": pictures(p, PROBABILITY)
            for p in forecast["exceedance_probability"]
        }
    if observed is not None and np.isin(forecast["time"], observed["time"]).any():
        panels["Observed"] = {
            "radar": pictures(observed.reindex(time=forecast["time"].values), RAIN, False)
        }
    minutes = forecast["forecast_period"].values / np.timedelta64(1, "m")
    height, width = np.multiply(Grid.of(forecast).spacing_km, Grid.of(forecast).shape)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("viewer.html").render(
        title=headline(forecast),
        note=forecast.attrs.get("guidance", ""),
        legend=LEGEND,
        aspect=width / height,
        panels=panels,
        leads=[
            f"+{m:g} min, {str(t)[11:16]} UTC"
            for m, t in zip(minutes, forecast["time"].values, strict=True)
        ],
        rain_key=[(c, f"{level:g}") for c, level in zip(RAIN.colours, RAIN.levels, strict=True)],
        chance_key=[
            (c, f"{level:.0%}")
            for c, level in zip(PROBABILITY.colours, PROBABILITY.levels, strict=False)
        ],
    )
    with atomic_write(Path(path)) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _picture(field: np.ndarray, scale: Scale, hatched: np.ndarray) -> str:
    palette = ["white", *scale.colours, NO_COVERAGE, HATCH_COLOUR]
    classes = np.zeros(field.shape, np.uint8)
    for level in scale.levels[: len(scale.colours)]:
        classes += field >= level
    classes[np.isnan(field)] = len(palette) - 2
    spacing = max(max(field.shape) // 50, 4)
    stripes = (
        np.arange(field.shape[0])[:, None] + np.arange(field.shape[1])
    ) % spacing < spacing / 4
    classes[hatched & stripes] = len(palette) - 1
    image, content = Image.fromarray(classes), io.BytesIO()
    image.putpalette([round(255 * part) for colour in palette for part in to_rgb(colour)])
    image.save(content, "PNG", compress_level=3)
    return base64.b64encode(content.getvalue()).decode()

"""A GIF of members beside the observed radar."""

from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from prediff.atomic import atomic_write
from prediff.errors import InputError
from prediff.io.destination import check_output
from prediff.plots.captions import moment
from prediff.plots.colours import RAIN
from prediff.plots.maps import cells, draw_field, hatch, rain_colorbar
from prediff.plots.sheet import PictureOptions, Sheet

PAST_FRAMES = 4
COLUMNS = 3
PANEL_INCHES = 4.2
FRAME_MILLISECONDS = 350


def plot_animation(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int = 2,
    **options: Unpack[PictureOptions],
) -> Figure:
    """Write a GIF that runs from the last radar frames to the last lead, and return its figure.

    Up to the start every panel shows the radar. If the radar goes on past the start it keeps a
    panel, which is grey at times without a frame. Arguments as for `plot_overview`.

    Example:
        `plot_animation(forecast, radar, "loop.gif", members=3)`
    """
    sheet = Sheet(forecast, observed, **options)
    if Path(path).suffix.lower() != ".gif":
        raise InputError(f"{path}: an animation must be a file ending in .gif")
    check_output(path, "picture", overwrite=sheet.overwrite)
    leads, past = sheet.data["time"].values, sheet.past(PAST_FRAMES)
    panels = {
        f"Member {int(m['realization'])}": m for m in sheet.data["precip_intensity"][:members]
    }
    if sheet.observed is not None:
        radar = sheet.observed.reindex(time=[*past, *leads])
        if np.isin(leads, sheet.observed["time"]).any():
            panels = {"Radar": radar, **panels}

    columns, rows = min(len(panels), COLUMNS), -(-len(panels) // COLUMNS)
    height = PANEL_INCHES * np.clip(sheet.aspect, 0.4, 2) + 0.3
    figure = sheet.figure(max(PANEL_INCHES * columns + 1, 7), height * rows + 0.8)
    figure.set_dpi(90)
    canvas, grid = FigureCanvasAgg(figure), figure.subplots(rows, columns, squeeze=False)
    images = [
        draw_field(axes, fields[0], RAIN, sheet.overlay)
        for axes, fields in zip(grid.flat, panels.values(), strict=False)
    ]
    for axes in grid.flat[len(panels) :]:
        axes.set_axis_off()
    rain_colorbar(figure, images[0], grid)
    frames, marks = [], list[Artist]()
    for time in (*past, *leads):
        while marks:
            marks.pop().remove()
        for axes, image, (label, fields) in zip(grid.flat, images, panels.items(), strict=False):
            label, fields = ("Radar", radar) if time in past else (label, fields)
            image.set_data(cells(fields.sel(time=time)))
            axes.set_title(f"{label}, {moment(forecast, time, sheet.timezone)}", fontsize=11)
            if label != "Radar":
                marks += hatch(axes, sheet.data["unobserved_inflow"].sel(time=time))
        canvas.draw()
        figure.set_layout_engine("none")  # The first frame's layout stays, so nothing jumps.
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        frames.append(picture.quantize(method=Image.Quantize.FASTOCTREE))
    with atomic_write(Path(path)) as temporary:
        first, *later = frames
        first.save(
            temporary,
            "GIF",
            save_all=True,
            append_images=later,
            duration=FRAME_MILLISECONDS,
            loop=0,
        )
    return figure

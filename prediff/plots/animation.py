"""A GIF of members beside the observed radar."""

from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from prediff.atomic import atomic_write
from prediff.plots.maps import LEGEND, draw_rain, hatch, headline, rain_colorbar

PAST_FRAMES = 4
PANEL_INCHES = 3.8
FRAME_MILLISECONDS = 350


def plot_animation(
    forecast: xr.Dataset,
    observed: xr.DataArray | None,
    path: str | PathLike[str],
    *,
    members: int = 2,
) -> None:
    """Up to the start every panel shows the radar. A time without radar is grey."""
    start = forecast["forecast_reference_time"].values
    panels = {f"Member {int(m['realization'])}": m for m in forecast["precip_intensity"][:members]}
    times = forecast["time"].values
    if observed is not None:
        past = observed["time"].values[observed["time"].values <= start][-PAST_FRAMES:]
        times = np.concatenate([past, times])
        panels = {"Radar": observed.reindex(time=times), **panels}

    height = PANEL_INCHES * min(forecast.sizes["y"] / forecast.sizes["x"], 3)
    figure = Figure(
        (max(PANEL_INCHES * len(panels) + 1, 7), height + 1), dpi=90, layout="constrained"
    )
    canvas, grid = FigureCanvasAgg(figure), figure.subplots(1, len(panels), squeeze=False)
    figure.supxlabel(LEGEND, fontsize=9)
    frames: list[Image.Image] = []
    for time in times:
        for axes, (label, fields) in zip(grid[0], panels.items(), strict=True):
            axes.clear()
            image = draw_rain(axes, (fields if time > start else panels["Radar"]).sel(time=time))
            axes.set_title(label if time > start else "Radar")
            if time > start and label != "Radar":
                hatch(axes, forecast["unobserved_inflow"].sel(time=time))
        figure.suptitle(f"{headline(forecast)}: {(time - start) / np.timedelta64(1, 'm'):+g} min")
        if not frames:
            rain_colorbar(figure, image, grid)
        canvas.draw()
        figure.set_layout_engine("none")  # The first frame's layout stays, so nothing jumps.
        frames.append(
            Image.fromarray(np.array(canvas.buffer_rgba()))
            .convert("RGB")
            .quantize(method=Image.Quantize.MAXCOVERAGE)
        )
    with atomic_write(Path(path)) as temporary:
        frames[0].save(
            temporary,
            "GIF",
            save_all=True,
            append_images=frames[1:],
            duration=FRAME_MILLISECONDS,
            loop=0,
        )

"""What was understood of radar files, in words."""

from typing import Any

import numpy as np

from prediff.geometry.grid import Grid
from prediff.io.readers import Scan, scan_paths
from prediff.io.readers.files import Paths
from prediff.io.readers.source import Encoding, ReadOptions
from prediff.io.series import Series
from prediff.io.times import MINUTE, Time, steps_between

WET_RATE = 0.1  # mm/h
MAX_LISTED = 5


def summarise(paths: Paths, at: Time | None = None, **options: Any) -> dict[str, str]:
    """Lines of text by label. All files are opened, but only the last few frames are read.

    Args:
        paths: Radar files or folders.
        at: The time (UTC) of the last frame; by default the newest.
        options: Those of `ReadOptions`.
    """
    settings = ReadOptions(**options)
    scan = scan_paths(paths, settings)
    series = Series(scan.sources, at=at, zr=settings.zr)
    recent = range(len(series.times))[-3:]
    rates, impossible = series.read_checked(recent, need_last=True)
    rain = rates[-1][~np.isnan(rates[-1])]
    lines = {
        "format": series.newest.format,
        "files": _files(scan),
        "stored": _stored(series.newest.encoding),
        "quantity": _quantity(series, settings.zr),
        "times": _times(series, recent),
        "gaps": _gaps(series),
        **_grid(series.grid),
        "coverage": f"{rain.size / rates[-1].size:.1%} of the last frame",
    }
    if rain.size:
        lines["rain"] = (
            f"{rain.min():.4g} to {rain.max():.4g} mm/h, mean {rain.mean(dtype=float):.4g}; "
            f"{np.mean(rain >= WET_RATE):.1%} of the covered area has {WET_RATE} mm/h or more"
        )
    if impossible:
        lines["ignored"] = f"{impossible} impossible values in the last {len(recent)} frames"
    if scan.damaged:
        lines["damaged"] = _listed(list(scan.damaged))
    return lines


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else ""
    return ", ".join(items[:MAX_LISTED]) + more


def _files(scan: Scan) -> str:
    read = f"{len({source.name for source in scan.sources})} read"
    passed = {
        "with a forecast": len(scan.forecasts),
        "of another format": len(scan.unknown.keys() - scan.damaged.keys()),
    }
    return ", ".join([read, *(f"{n} {kind} passed over" for kind, n in passed.items() if n)])


def _stored(encoding: Encoding) -> str:
    parts = [f"gain {encoding.gain:g}, offset {encoding.offset:g}"]
    for meaning, codes in (("no echo", encoding.no_echo), ("no coverage", encoding.no_coverage)):
        if codes:
            parts.append(f"{meaning} {' and '.join(f'{code:.10g}' for code in codes)}")
    if encoding.valid:
        parts.append("valid from {:g} to {:g}".format(*encoding.valid))
    return "; ".join(parts)


def _quantity(series: Series, zr: tuple[float, float]) -> str:
    units, period = series.units, series.period_at(-1)
    text, factor = f"{units.kind} in {series.newest.units}", units.factor
    if units.kind == "reflectivity":
        return f"{text}, to mm/h by Z = {zr[0]:g} R^{zr[1]:g}"
    if units.kind == "amount":
        minutes = (
            series.unstated_period([len(series.times) - 1]) if period is None else period
        ) / MINUTE
        text += f" over {minutes:g} min" + " (the step; no period is stated)" * (period is None)
        factor *= 60 / minutes
    return text if factor == 1 else f"{text}, times {factor:.6g} to give mm/h"


def _times(series: Series, recent: range) -> str:
    times = series.times
    if len(times) == 1:
        return f"1 frame, at {times[0]} UTC; a nowcast needs at least 2"
    minutes = series.step / MINUTE
    text = f"{len(times)} frames from {times[0]} to {times[-1]} UTC, every {minutes:g} min"
    overlap = series.overlap(recent) is not None
    return text + "; the totals overlap, so no nowcast can be made from them" * overlap


def _gaps(series: Series) -> str:
    times = series.times
    steps = steps_between(times) if len(times) > 1 else np.ones(0, int)
    gaps = [f"{steps[i] - 1} absent after {times[i]}" for i in np.flatnonzero(steps > 1)]
    return _listed(gaps) or "none"


def _grid(grid: Grid) -> dict[str, str]:
    size = "{} rows and {} columns".format(*grid.shape)
    lines = {
        "grid": "{}, pixels of {:.3g} by {:.3g} km on the ground".format(size, *grid.spacing_km)
    }
    if grid.crs is None:
        return lines | {"projection": f"none; {grid.extent}"}
    y, x = (
        np.sort(
            axis[[0, -1]] + (axis[-1] - axis[0]) / max(len(axis) - 1, 1) * np.array([-0.5, 0.5])
        )
        for axis in (grid.y.values.astype(float), grid.x.values.astype(float))
    )
    lon, lat = grid.to_lonlat(x, y[::-1, None])
    names = ("upper left", "upper right", "lower left", "lower right")
    corners = [f"{n} {a:.3f}, {b:.3f}" for n, a, b in zip(names, lon.flat, lat.flat, strict=True)]
    name = grid.mapping.get("grid_mapping_name", grid.crs.name).replace("_", " ")
    return lines | {"projection": name, "corners": "; ".join(corners) + " (longitude, latitude)"}

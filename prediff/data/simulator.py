"""Seeded artificial storms, for demonstrations and tests."""

import cv2
import numpy as np
import xarray as xr

from prediff.geometry.grid import Grid
from prediff.io.series import radar_array

START = np.datetime64("2000-01-01T12:00", "s")
LARGEST_STRUCTURE_KM = 160.0
CELL_AREA_KM2 = 3000.0  # one convective cell for each so many


def simulate_storm(
    seed: int = 0,
    *,
    shape: tuple[int, int] = (256, 256),
    frames: int = 16,
    step_minutes: float = 5,
    pixel_km: float = 1,
    wind_kmh: tuple[float, float] = (40, 15),
    turning_degrees_per_hour: float = 0,
    change: float = 1,
    roughness: float = 1,
    wet_share: float = 0.35,
    band: float = 0,
) -> xr.DataArray:
    """Rain (time, y, x) in mm/h: a random field with cells that grow and decay, in a sheared wind.

    Args:
        seed: The same seed gives the same storm.
        shape: Rows and columns.
        frames: How many frames.
        step_minutes: The time between them.
        pixel_km: The side of a pixel.
        wind_kmh: The mean motion, eastward and northward.
        turning_degrees_per_hour: How fast the wind veers.
        change: How fast the rain changes as it moves; at 0 it only moves.
        roughness: The strength of small scales against large ones.
        wet_share: The share of the area with rain, on average.
        band: How strongly rain gathers in a band that starts west of the centre; 1 is clear.

    Example:
        >>> simulate_storm(shape=(32, 48), frames=4).shape
        (4, 32, 48)
    """
    rng = np.random.default_rng(seed)
    # The pattern is periodic, and larger than the view so that it does not visibly repeat.
    rows, columns = (cv2.getOptimalDFTSize(size + 96) for size in shape)
    frequency = np.hypot(
        np.fft.fftfreq(rows, pixel_km)[:, None], np.fft.rfftfreq(columns, pixel_km)
    )
    wavelength = 1 / np.hypot(frequency, 1 / LARGEST_STRUCTURE_KM)
    amplitude = wavelength ** (1.75 - 0.25 * roughness) * (frequency > 0)
    lifetime_minutes = 4.5 * wavelength**0.85
    memory = np.exp(-change * step_minutes / lifetime_minutes)

    def white() -> np.ndarray:
        return np.fft.rfft2(rng.standard_normal((rows, columns)))

    cells, spectrum = _Cells(rng, (rows, columns), pixel_km), white()
    first = np.fft.irfft2(amplitude * spectrum, (rows, columns))
    scale, cut = first.std(), np.quantile(first, 1 - wet_share)
    positions = np.stack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0])), -1).astype(
        np.float32
    )
    y, x = np.arange(rows)[:, None] / shape[0] - 0.55, np.arange(columns) / shape[1] - 0.36
    gathering = band * (2.2 * np.exp(-(((x + 0.35 * y) / 0.17) ** 2) - (y / 0.42) ** 2) - 1)
    displacement, rates = np.zeros_like(positions), []
    for frame in range(frames):
        minutes = frame * step_minutes
        level = (np.fft.irfft2(amplitude * spectrum, (rows, columns)) - cut) / scale
        level = (level + gathering + cells.at(change * minutes)).astype(np.float32)
        level = _look_up(level, positions + displacement, cv2.BORDER_WRAP)
        rate = 0.6 * np.expm1(1.6 * level) + 0.1
        rates.append(np.where(level > 0, rate.clip(max=120), 0))

        spectrum = memory * spectrum + np.sqrt(1 - memory**2) * white()
        wind = complex(*wind_kmh) * np.exp(
            -1j * np.radians(turning_degrees_per_hour * minutes / 60)
        )
        move = _sheared(wind * step_minutes / 60 / pixel_km, positions * pixel_km)
        displacement = _look_up(displacement, positions - move, cv2.BORDER_REPLICATE) - move

    times = START + np.arange(frames) * np.timedelta64(round(60 * step_minutes), "s")
    metres = 1000 * pixel_km
    grid = Grid.from_corner(0, shape[0] * metres, (metres, metres), shape, proj="")
    radar = radar_array(np.array(rates, np.float32), times, grid)
    return radar.assign_attrs(source="prediff storm simulator")


class _Cells:
    """Convective cells, each waxing and waning on a cycle of its own."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, int], pixel_km: float) -> None:
        count = max(round(shape[0] * shape[1] * pixel_km**2 / CELL_AREA_KM2), 1)
        radius = rng.uniform(3, 8, (count, 1)) / pixel_km
        self.profiles = []
        for size in shape:
            offset = (np.arange(size) - rng.uniform(0, size, (count, 1))) % size - size / 2
            self.profiles.append(np.exp(-0.5 * (offset / radius) ** 2))
        self.strength = rng.uniform(0.4, 1.5, count)
        self.cycle_minutes, self.phase = rng.uniform(120, 240, count), rng.random(count)

    def at(self, minutes: float) -> np.ndarray:
        life = np.maximum(np.sin(2 * np.pi * (minutes / self.cycle_minutes + self.phase)), 0)
        return (self.profiles[0].T * (self.strength * life)) @ self.profiles[1]


def _sheared(wind: complex, km: np.ndarray) -> np.ndarray:
    """Pixel moves (y, x, 2): the wind, a little faster or slower across the stream."""
    east, south = wind.real, -wind.imag
    across = (km[..., 1] * east - km[..., 0] * south) / max(abs(wind), 1e-9)
    return (np.array([east, south]) * (1 + 0.15 * np.sin(across / 70))[..., None]).astype(
        np.float32
    )


def _look_up(field: np.ndarray, positions: np.ndarray, border: int) -> np.ndarray:
    x, y = np.ascontiguousarray(np.moveaxis(positions, -1, 0))
    return cv2.remap(field, x, y, cv2.INTER_LINEAR, borderMode=border)

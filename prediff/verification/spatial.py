"""Scores of spatial structure: fractions skill, structural similarity and power spectra."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from prediff.verification.comparison import Comparison, Statistics, total

# Bands of half an octave, by their shortest wavelength in pixels. The first takes in the corners
# of the spectrum, down to 1.4 pixels, and the last everything longer.
WAVELENGTHS = tuple(2 ** (half / 2) for half in range(2, 16))
SPECTRUM_MEMBERS = 4
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


@dataclass(frozen=True)
class FractionsSkill:
    """FSS (Roberts and Lean 2008) by threshold, over all whole windows of `window` pixels a side.

    `fss_N` is of the ensemble mean, and `fss_members_N` of the fractions averaged over members.
    Unobserved pixels are events in neither field.

    Example:
        `verify(forecast, radar, [FractionsSkill((1, 5), 16)])["fss_16"]`
    """

    thresholds: tuple[float, ...]
    window: int

    def statistics(self, comparison: Comparison) -> Statistics:
        table = []
        for threshold in self.thresholds:
            observed = self._counts(comparison.truth_map >= threshold)
            mean = self._counts(comparison.mean_map >= threshold)
            members = self._counts(comparison.reaching(threshold)) / comparison.size
            reference = observed @ observed
            table.append([[2 * f @ observed, f @ f + reference] for f in (mean, members)])
        return {"table": np.array(table, np.float64)}

    def finish(self, sums: Statistics) -> Statistics:
        skill = sums["table"][..., 0] / sums["table"][..., 1]
        return {f"fss_{self.window}": skill[..., 0], f"fss_members_{self.window}": skill[..., 1]}

    def _counts(self, events: np.ndarray) -> np.ndarray:
        size = self.window
        image = events.view(np.uint8) if events.dtype == bool else events
        counts = cv2.boxFilter(image, cv2.CV_64F, (size, size), anchor=(0, 0), normalize=False)
        rows, columns = (max(length - size + 1, 0) for length in events.shape)
        return counts[:rows, :columns].ravel()


@dataclass(frozen=True)
class Ssim:
    """SSIM (Wang et al. 2004) of the ensemble mean, over 11x11 Gaussian windows fully observed.

    Example:
        `verify(forecast, radar, [Ssim(data_range=100)])["ssim"]`, for rates of 0 to 100 mm/h.
    """

    data_range: float

    def statistics(self, comparison: Comparison) -> Statistics:
        def local(field: np.ndarray) -> np.ndarray:
            return cv2.GaussianBlur(field, (SSIM_WINDOW, SSIM_WINDOW), SSIM_SIGMA)[whole]

        window = np.ones((SSIM_WINDOW, SSIM_WINDOW), np.uint8)
        whole = cv2.erode(comparison.valid.astype(np.uint8), window, borderValue=0) > 0
        x, y = (
            f.astype(np.float64) / self.data_range
            for f in (comparison.mean_map, comparison.truth_map)
        )
        mean_x, mean_y = local(x), local(y)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
        structure = (2 * (local(x * y) - product) + 0.03**2) / (
            local(x * x + y * y) - squares + 0.03**2
        )
        return {"count": np.asarray(len(product)), "sum": total(brightness * structure)}

    def finish(self, sums: Statistics) -> Statistics:
        return {"ssim": sums["sum"] / sums["count"]}


@dataclass(frozen=True)
class Spectrum:
    """The variance in each band of `WAVELENGTHS`, of the first four members and of the truth.

    Unobserved pixels are dry in both. With a `floor`, it is the spectrum of log(max(rain, floor)).

    Example:
        `verify(forecast, radar, [Spectrum()])["spectrum"]`
    """

    floor: float | None = None

    def statistics(self, comparison: Comparison) -> Statistics:
        observed = self._power(comparison.truth_map)
        members = [self._power(member) for member in comparison.member_maps[:SPECTRUM_MEMBERS]]
        return {
            "count": np.asarray(comparison.count),
            "power": np.stack([np.mean(members, 0), observed]),
        }

    def finish(self, sums: Statistics) -> Statistics:
        variance = sums["power"] / sums["count"][..., None, None]
        name = "spectrum" if self.floor is None else "log_spectrum"
        return {name: variance[..., 0, :], f"{name}_observed": variance[..., 1, :]}

    def _power(self, field: np.ndarray) -> np.ndarray:
        if self.floor is not None:
            field = np.log(np.maximum(field, self.floor))
        waves = np.fft.rfft2(field)
        waves[0, 0] = 0
        band, weight = _bands(field.shape)
        power = (waves.real**2 + waves.imag**2) * weight
        return np.bincount(band, power.ravel(), minlength=len(WAVELENGTHS)) / field.size


@lru_cache(maxsize=4)
def _bands(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's band, and how many it stands for in the half spectrum of a real field."""
    across = np.fft.rfftfreq(shape[1])
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], across)
    band = np.digitize(frequency.ravel(), (1 + 1e-9) / np.array(WAVELENGTHS[1:]))
    return band, np.where((across == 0) | (across == 0.5), 1.0, 2.0)

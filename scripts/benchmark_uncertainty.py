"""Whether the parts of the variance, and the novelty score, mean what they say.

python scripts/benchmark_uncertainty.py variance
python scripts/benchmark_uncertainty.py novelty RADAR_FOLDER [--model DIR]

The first trains small Earthformers on simulated storms that only move, seen through known noise.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import prediff
from prediff.evaluation.radar import radar_task
from prediff.nowcast.reading import read_input

NOISES = (0.1, 0.2, 0.35, 0.5)  # standard deviations of the logarithm of a factor on each pixel
SMALL = [
    "minutes=60",
    "data={validation_share: 0, validation_dates: [], augmentation: turns, pool_windows: 64}",
    "model={head: heteroscedastic, follows_motion: false, dropout: 0}",
    "model.network.stem=[[2, 32]]",
    "model.network.levels=[{width: 32, down: 1, pattern: time_window}]",
    "earthformer={steps: 1500, batch_frames: 16, crop_pixels: 16, learning_rate: 0.006}",
]


def noisy_storm(seed: int, noise: float, side: int) -> tuple[xr.DataArray, np.ndarray]:
    """Rain that stands still under fresh noise, and the true variance of each pixel."""
    clean = prediff.simulate_storm(
        seed,
        shape=(side, side),
        frames=8,
        step_minutes=15,
        wind_kmh=(0, 0),
        change=0,
        wet_share=0.8,
    )
    factors = np.random.default_rng(seed).lognormal(-(noise**2) / 2, noise, clean.shape)
    return clean.copy(data=clean.values * factors), clean.values[-1] ** 2 * np.expm1(noise**2)


def variance_split(folder: Path) -> pd.DataFrame:
    rows = {}
    for storms in (4, 64):
        data = folder / f"storms-{storms}"
        data.mkdir()
        for seed in range(storms):
            storm, _ = noisy_storm(seed, NOISES[seed % len(NOISES)], side=32)
            storm["time"] = storm["time"] + np.timedelta64(seed, "D")
            storm.to_netcdf(data / f"{seed}.nc")
        models = [f"{folder}/model-{storms}-{seed}" for seed in range(3)]
        for seed, model in enumerate(models):
            prediff.train(
                prediff.load_config("earthformer-small", [*SMALL, f"seed={seed}"]), data, model
            )
        committee = prediff.load_forecaster("+".join(models))
        for noise in NOISES:
            parts = []
            for seed in range(1000, 1004):
                storm, true = noisy_storm(seed, noise, side=96)
                forecast = committee.forecast(storm[:4], 60, seed=seed)
                maps = (
                    forecast[f"{part}_variance"].mean("time") for part in ("aleatoric", "epistemic")
                )
                parts.append([true, *maps])
            true, aleatoric, epistemic = np.moveaxis(parts, 1, 0).reshape(3, -1)
            rows[storms, noise] = {
                "true deviation": np.sqrt(true).mean(),
                "aleatoric deviation": np.sqrt(aleatoric).mean(),
                "epistemic deviation": np.sqrt(epistemic).mean(),
                "correlation": np.corrcoef(np.sqrt([true, aleatoric]))[0, 1],
            }
    return pd.DataFrame(rows).T.rename_axis(["training storms", "noise"])


def spokes(rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three to eight rays, about a degree wide, that grow with range and flicker."""
    y, x = (np.arange(size) - size * rng.uniform(0.3, 0.7) for size in rates.shape[1:])
    bearing, reach = np.arctan2(y[:, None], x), np.hypot(y[:, None], x) / 150
    for angle in rng.uniform(-np.pi, np.pi, rng.integers(3, 9)):
        ray = (np.abs(bearing - angle) < np.radians(rng.uniform(0.4, 1))) * reach
        flicker = rng.lognormal(1, 0.7, (len(rates), 1, 1)) * rng.lognormal(0, 0.3, rates.shape)
        rates = np.maximum(rates, ray * flicker)
    return rates


CORRUPTIONS = {
    "none": lambda rates, rng: rates,
    "interference spokes": spokes,
    "dBZ read as mm/h": lambda rates, rng: 10 * np.log10(200 * rates**1.6 + 1),
    "mm/h read as mm in 5 min": lambda rates, rng: 12 * rates,
    "mm in 5 min read as mm/h": lambda rates, rng: rates / 12,
    "white noise added": lambda rates, rng: np.abs(rates + rng.normal(0, 0.5, rates.shape)),
    "white noise alone": lambda rates, rng: 0 * rates + rng.exponential(1, rates.shape),
}


def novelty(data: list[Path], name: str) -> pd.DataFrame:
    model, rng, rows = prediff.load_forecaster(name), np.random.default_rng(0), []
    for event in radar_task(data, starts=8).events:
        for window in event.windows():
            versions = {
                label: window.context.copy(data=corrupt(window.context.values, rng))
                for label, corrupt in CORRUPTIONS.items()
            }
            rows.append({k: model.novelty(read_input(v, 4)) for k, v in versions.items()})
    scores = pd.DataFrame(rows)
    print(f"{len(scores)} windows")
    groups = {label: scores[label].to_numpy() for label in scores}
    groups["all corruptions"] = scores.drop(columns="none").to_numpy().ravel()
    real = groups["none"]
    return pd.DataFrame(
        {
            label: {
                "ROC area": (np.sign(values[:, None] - real).mean() + 1) / 2,
                "median score": np.median(values),
                "warned": (values > 1).mean(),
            }
            for label, values in groups.items()
        }
    ).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["variance", "novelty"])
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--model", default="default")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # Odd input is the point here.
    with tempfile.TemporaryDirectory() as folder:
        table = (
            variance_split(Path(folder))
            if options.part == "variance"
            else novelty(options.data, options.model)
        )
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()

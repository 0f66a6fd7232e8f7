"""Accuracy, realism, locality and cost of guidance, on the middle start time of each event.

python scripts/benchmark_guidance.py RADAR_FOLDER [--model DIR] [--members 4]

Physics is measured on simulated storms that only move. Times are for 20 members of one event.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import xarray as xr

import prediff
from prediff.evaluation.radar import radar_task
from prediff.geometry.grid import Grid
from prediff.verification import Crps, EnsembleMetric, Spectrum

REGION_KM, FAR_KM = 40, 50


def rain(forecast: xr.Dataset) -> np.ndarray:
    return forecast["precip_intensity"].values


def worst_miss(scenario: xr.Dataset) -> float:
    return 100 * float(abs(scenario["achieved"] / scenario["requested"] - 1).max())


def spectrum(members: np.ndarray) -> np.ndarray:
    """Of members that are each divided by their own mean."""
    relative = members / np.nanmean(members, axis=(1, 2, 3), keepdims=True)
    metric = EnsembleMetric([Spectrum()], *relative.shape[:2])
    metric.update(relative, relative[0])
    return metric.compute()["spectrum"]


def intensity_figures(
    model: prediff.Nowcaster, radar: xr.DataArray, members: int
) -> dict[str, float]:
    ensemble = rain(model.forecast(radar))
    free, expected, row = ensemble[:members], float(np.nanmean(ensemble)), {}
    for factor in (0.5, 2):
        scenario = model.forecast(radar, members, guidance=prediff.MeanIntensity(factor * expected))
        row[f"miss {factor}x %"] = worst_miss(scenario)
        ratio = spectrum(rain(scenario)) / spectrum(free)
        row |= {
            f"spectrum {factor}x min": np.nanmin(ratio),
            f"spectrum {factor}x max": np.nanmax(ratio),
        }
    doubled, covered = rain(scenario), np.isfinite(free)
    row |= {
        "area 2x": (doubled >= 0.5).sum() / (free >= 0.5).sum(),
        "correlation": np.corrcoef(doubled[covered], free[covered])[0, 1],
        "over 150 %": 100 * np.mean(doubled[covered] >= 150),
        "unguided over 150 %": 100 * np.mean(free[covered] >= 150),
    }

    # A square where the ensemble expects the most rain.
    pixel_km = Grid.of(radar).pixel_km
    side = round(REGION_KM / pixel_km)
    wetness = cv2.blur(
        np.nan_to_num(ensemble).mean(axis=(0, 1)),
        (side, side),
        anchor=(0, 0),
        borderType=cv2.BORDER_CONSTANT,
    )
    top, left = np.unravel_index(wetness.argmax(), wetness.shape)
    region = np.zeros(wetness.shape, bool)
    region[top : top + side, left : left + side] = True
    far = (
        cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        * pixel_km
        > FAR_KM
    )
    local = model.forecast(
        radar,
        members,
        guidance=prediff.MeanIntensity(2 * np.nanmean(ensemble[..., region]), region=region),
    )
    change = np.nanmean(rain(local)[..., far], axis=(1, 2)) / np.nanmean(
        free[..., far], axis=(1, 2)
    )
    return row | {
        "miss region %": worst_miss(local),
        "far change %": 100 * np.abs(change - 1).max(),
    }


def physics_figures(
    model: prediff.Nowcaster, law: type[prediff.Constraint], seed: int, members: int
) -> dict[str, float]:
    storm = prediff.simulate_storm(seed, shape=(192, 192), frames=10, step_minutes=10, change=0)
    free = model.forecast(storm[:4], members, guidance=law(at_most=1e9))
    violation = float(free["achieved"].mean())
    guided = model.forecast(storm[:4], members, guidance=law(at_most=0.19 * violation))
    before, after = (prediff.verify(each, storm, [Crps()])["crps"] for each in (free, guided))
    return {
        "violation": violation,
        "fall %": 100 * (1 - float(guided["achieved"].mean()) / violation),
        "CRPS / unguided": after / before,
    }


def timing(model: prediff.Nowcaster, radar: xr.DataArray) -> pd.DataFrame:
    def timed(**options: object) -> tuple[xr.Dataset, float]:
        started = time.perf_counter()
        return model.forecast(radar, **options), time.perf_counter() - started

    timed(members=1)
    free, unguided_seconds = timed()
    rows = {}
    for gradient in ("denoiser", "alignment"):
        for factor in (0.5, 2):
            target = prediff.MeanIntensity(factor * float(np.nanmean(rain(free))))
            scenario, seconds = timed(guidance=target, gradient=gradient)
            rows[gradient, factor] = {
                "miss %": worst_miss(scenario),
                "area": (rain(scenario) >= 0.5).sum() / (rain(free) >= 0.5).sum(),
                "seconds": seconds,
                "/ unguided": seconds / unguided_seconds,
            }
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--members", type=int, default=4)
    options = parser.parse_args()
    model, show = (
        prediff.Nowcaster.from_pretrained(options.model),
        partial(print, flush=True, end="\n\n"),
    )
    pd.set_option("display.precision", 3)

    contexts = {
        event.id: next(event.windows()).context
        for event in radar_task(options.data, starts=1).events
    }
    rows = {}
    for name, radar in contexts.items():
        try:
            rows[name] = intensity_figures(model, radar, options.members)
        except prediff.InputError as error:
            show(f"{name}: {error}")
    table = pd.DataFrame(rows).T
    show(pd.concat([table, table.agg(["min", "mean", "max"])]).to_string())
    laws = (prediff.WaterBudget, prediff.Continuity)
    show(
        pd.DataFrame(
            {
                (law.__name__, seed): physics_figures(model, law, seed, 2 * options.members)
                for law in laws
                for seed in range(3)
            }
        ).T
    )
    name, radar = list(contexts.items())[-1]
    show(f"{name}, {radar.shape[1:]} pixels", timing(model, radar), sep="\n")


if __name__ == "__main__":
    main()

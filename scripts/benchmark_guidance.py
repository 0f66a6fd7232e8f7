"""Scenarios against plain members and real rain: probabilities, realism, accuracy and cost.

python scripts/benchmark_guidance.py RADAR... [--model DIR] [--parts ...] [--pictures FOLDER]

Each event is cut around its wettest place, thinned to steps of about 10 minutes, and forecast for
an hour. The parts:

- counts: probabilities, and guided members, against a large plain ensemble of a small crop.
  By default every third event is used, with three regions.
- levels: how often real catchment totals passed the model's 10%, 1% and 0.1% levels.
- strongest: draws each event's most extreme scenario that is accepted, into strongest.png.
- time: CPU time against the unguided forecast.
- physics: the two laws, on simulated storms that only move.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import prediff
from prediff.errors import UnmetRequest
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import CLUTTER_RATE
from prediff.nowcast.rollout import Rollout
from prediff.plots.colours import RAIN, TOTAL
from prediff.verification import Crps
from prediff_guidance import Tail
from prediff_guidance.constraint import LEAST_CHANCE

CATCHMENT, SMALL, MIDDLE, LARGE = 32, 64, 128, 256  # pixels a side
CHANCES = (1e-2, 1e-3)
# A level is passed if fewer than `rank` of `count` members reach the real total.
LEVELS = {0.1: (99, 10), 0.01: (199, 2), 0.001: (999, 1)}
WET_RATE, WET_TOTAL = 0.5, 0.1


@dataclass
class Event:
    name: str
    radar: xr.DataArray  # north up

    @classmethod
    def read(cls, path: Path) -> Event | None:
        radar = prediff.open_radar(path).sortby("x").sortby("y", ascending=False)
        step = np.median(np.diff(radar["time"])) / np.timedelta64(1, "m")
        for every in (max(int(12 // step), 1), 1):
            event = cls(path.stem, radar[::every])
            if event.starts(1):
                return event
        return None

    @property
    def leads(self) -> int:
        return int(np.timedelta64(60, "m") // np.median(np.diff(self.radar["time"])))

    def starts(self, count: int) -> list[int]:
        """Evenly spread frames that have three before them and an hour after them."""
        gaps = np.diff(self.radar["time"])
        even = np.abs(gaps - np.median(gaps)) < np.timedelta64(1, "m")
        fit = [
            n for n in range(3, len(gaps) + 1 - self.leads) if even[n - 3 : n + self.leads].all()
        ]
        return sorted({fit[len(fit) * (2 * n + 1) // (2 * count)] for n in range(count) if fit})

    def crop(self, side: int, start: int | None = None) -> tuple[xr.DataArray, np.ndarray]:
        """The four frames up to a start and the hour after it, around the wettest place then."""
        start = self.starts(1)[0] if start is None else start
        latest = self.radar[start].values
        wetness = cv2.blur(np.sqrt(np.nan_to_num(latest)) - np.isnan(latest), (side, side))
        rows, columns = (
            slice(first := int(np.clip(at - side // 2, 0, max(size - side, 0))), first + side)
            for at, size in zip(
                np.unravel_index(wetness.argmax(), latest.shape), latest.shape, strict=True
            )
        )
        frames = self.radar[start - 3 : start + 1 + self.leads, rows, columns]
        return frames[:4], frames[4:].where(frames[4:] <= CLUTTER_RATE).values

    @property
    def minutes(self) -> float:
        return float(self.leads * np.median(np.diff(self.radar["time"])) / np.timedelta64(1, "m"))


def plain_rollout(model: prediff.Nowcaster, radar: xr.DataArray, minutes: float) -> Rollout:
    """Its seed is not that of the scenarios."""
    inputs, leads = model.prepare(radar, 1, minutes, 1)
    return model.rollout(inputs, Box.of(inputs.grid.shape), leads, seed=1)


def batches(rollout: Rollout, numbers: range) -> Iterator[np.ndarray]:
    size = max(2**17 // int(np.prod(rollout.box.shape)), 1)
    return (rollout.members(numbers[n : n + size]) for n in range(0, len(numbers), size))


def mask_of(box: Box, radar: xr.DataArray) -> np.ndarray:
    mask = np.zeros(radar.shape[1:], bool)
    mask[box.region] = True
    return mask & radar[-1].notnull().values


def centre_of(radar: xr.DataArray) -> Box:
    top, left = ((size - CATCHMENT) // 2 for size in radar.shape[1:])
    return Box(top, left, top + CATCHMENT, left + CATCHMENT)


def looks(members: np.ndarray, mask: np.ndarray) -> pd.Series:
    """What members (member, lead, y, x) look like in a region."""
    members = np.nan_to_num(members)
    smooth = np.array([[cv2.blur(frame, (8, 8)) for frame in member] for member in members])
    inside = members[..., mask]
    return pd.Series(
        {
            "wet area": np.mean(inside >= WET_RATE),
            "peak": inside.max((1, 2)).mean(),
            "fine variance": np.mean((members - smooth)[..., mask] ** 2),
            "spread": inside.var(0, ddof=1).mean() ** 0.5,
        }
    )


def count_rows(model: prediff.Nowcaster, event: Event, plain: int, regions: int) -> Iterator[dict]:
    radar, minutes = event.crop(SMALL)[0], event.minutes
    boxes = [centre_of(radar), Box(36, 8, 56, 28), Box(8, 36, 56, 56), Box.of(radar.shape[1:])]
    masks = [mask for box in boxes[:regions] if (mask := mask_of(box, radar)).any()]
    rollout = plain_rollout(model, radar, minutes)
    means = (members.mean(1) * (minutes / 60) for members in batches(rollout, range(plain)))
    totals = np.concatenate([np.stack([m[:, mask].mean(1) for mask in masks], 1) for m in means])
    for number, (mask, values) in enumerate(zip(masks, totals.T, strict=True)):
        order = np.argsort(-values)
        for chance in CHANCES:
            rank = round(chance * plain)
            level = float(values[order[rank - 1 : rank + 1]].mean())
            if level < WET_TOTAL:
                continue
            wanted, count = prediff.Total(level, region=mask), 20 if chance == CHANCES[0] else 2
            row = {"event": event.name, "region": number, "chance": chance, "mm": level}
            try:
                found = model.forecast(radar, count, minutes, guidance=wanted)
            except UnmetRequest as error:
                print(f"{event.name}: {error}")
                yield row | {
                    "estimate / count": 0,
                    "holds count": False,
                    "meets its interval": False,
                }
                continue
            low, high = float(found["probability_low"]), float(found["probability_high"])
            counted = Tail.counted(values).probability(level)
            row |= {
                "estimate / count": float(found["probability"]) / counted.value,
                "high / low": high / low,
                "holds count": low <= counted.value <= high,
                "meets its interval": low <= counted.high and counted.low <= high,
                "miss %": 100 * float(abs(found["achieved"] / level - 1).max()),
            }
            if count > 2:  # Plain members of half to twice the chance are as extreme.
                natural = rollout.members(order[rank // 2 : 2 * rank].tolist())
                row |= (
                    looks(found["precip_intensity"].values, mask) / looks(natural, mask)
                ).to_dict()
            yield row


def counts(model: prediff.Nowcaster, events: list[Event], options: argparse.Namespace) -> None:
    events = events[:: options.every]
    rows = (row for e in events for row in count_rows(model, e, options.plain, options.regions))
    table = pd.DataFrame(rows)
    print(table.to_string(index=False), end="\n\n")
    table["within a factor of 2"] = table["estimate / count"].between(0.5, 2)
    shares = ["within a factor of 2", "holds count", "meets its interval"]
    print(table.groupby("chance")[shares].agg(lambda hits: f"{hits.sum()} of {len(hits)}"))
    print(f"A count of {options.plain} members is itself uncertain; --plain makes it larger.\n")
    ratios = table[["wet area", "peak", "fine variance", "spread"]].dropna()
    summary = ratios.agg(["min", "median", "max"])
    summary.loc["share within 1.25"] = ((ratios >= 0.8) & (ratios <= 1.25)).mean()
    print("Guided members / plain ones that are as extreme:", summary, sep="\n")
    print(f"Largest miss: {table['miss %'].max():.2f}%")


def passed_levels(model: prediff.Nowcaster, event: Event, start: int) -> np.ndarray:
    """Whether each wet catchment's real total passed each level, (catchment, level)."""

    def totals(rain: np.ndarray) -> np.ndarray:
        rows, columns = (size // CATCHMENT for size in rain.shape[-2:])
        mean = rain[..., : rows * CATCHMENT, : columns * CATCHMENT].mean(1) * (event.minutes / 60)
        return mean.reshape(-1, rows, CATCHMENT, columns, CATCHMENT).mean((2, 4))

    radar, future = event.crop(LARGE, start)
    rollout, real = plain_rollout(model, radar, event.minutes), totals(future[None])[0]
    # Rain from beyond the crop or the coverage is unknown to the model.
    known = np.isfinite(
        real + totals(rollout.inputs.extrapolate(rollout.leads, rollout.box)[None])[0]
    )
    members = np.concatenate([totals(rain) for rain in batches(rollout, range(99))])
    known &= np.quantile(members, 0.9, axis=0) >= WET_TOTAL
    members, real, passed = members[:, known], real[known], []
    for count, rank in LEVELS.values():
        for rain in batches(rollout, range(len(members), count)):
            if ((members >= real).sum(0) >= rank).all():  # No more members can change the answer.
                break
            members = np.concatenate([members, totals(rain)[:, known]])
        passed.append((members[:count] >= real).sum(0) < rank)
    return np.stack(passed, axis=1)


def levels(model: prediff.Nowcaster, events: list[Event], options: argparse.Namespace) -> None:
    passed = {
        event.name: np.concatenate(
            [passed_levels(model, event, n) for n in event.starts(options.starts)]
        )
        for event in events
    }
    table = pd.DataFrame(
        [[len(each), *each.sum(0)] for each in passed.values()], passed, ["catchments", *LEVELS]
    )
    table.loc["all"] = total = table.sum()
    print(
        f"Real totals over {CATCHMENT}x{CATCHMENT} pixels that passed each level:", table, sep="\n"
    )
    shares = {level: float(f"{total[level] / total['catchments']:.2g}") for level in LEVELS}
    print(f"For the default model, in prediff/io/scenario_text.py: OBSERVED_SHARES = {shares}")


def strongest(model: prediff.Nowcaster, events: list[Event], options: argparse.Namespace) -> None:
    """Only the region's corners are marked, so that an outline in the rain would show."""
    figure = Figure((15, 2.7 * -(-len(events) // 2)), layout="constrained")
    panels = figure.subplots(-(-len(events) // 2), 6, squeeze=False).reshape(-1, 3)
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    for row, event in zip(panels, events, strict=False):
        radar, minutes = event.crop(MIDDLE)[0], event.minutes
        box = centre_of(radar)
        wanted = prediff.Total(chance=LEAST_CHANCE, region=mask_of(box, radar))
        try:
            found = model.forecast(radar, 4, minutes, guidance=wanted, probability=False)
        except prediff.InputError as error:
            print(f"{event.name}: {error}")
            continue
        free = model.forecast(radar, 1, minutes)["precip_intensity"].values[0]
        guided = found["precip_intensity"].values[0]
        shown = {
            f"{event.name}\nunguided total, {float(found['unguided'][0, 0]):.3g} mm": free.mean(0),
            f"strongest total, {found['requested'].item():.3g} mm": guided.mean(0),
            "its last lead": guided[-1],
        }
        for axes, (title, image), scale in zip(
            row, shown.items(), (TOTAL, TOTAL, RAIN), strict=True
        ):
            axes.imshow(image * (minutes / 60 if scale is TOTAL else 1), scale.cmap, scale.norm)
            axes.plot([box.left, box.right] * 2, np.repeat([box.top, box.bottom], 2), "k+")
            axes.set_title(title, fontsize=9)
    options.pictures.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.pictures / "strongest.png", dpi=100)
    print(f"wrote {options.pictures / 'strongest.png'}")


def timing(model: prediff.Nowcaster, events: list[Event], options: argparse.Namespace) -> None:
    """With the default batch size, on the last event, at 3 sigma."""
    model, event = prediff.Nowcaster.from_pretrained(options.model), events[-1]
    radar = event.crop(LARGE)[0]
    region = mask_of(centre_of(radar), radar)

    def seconds(**request: object) -> float:
        started = time.process_time()
        model.forecast(radar, lead=event.minutes, **request)
        return time.process_time() - started

    seconds(members=1, guidance=prediff.Total(sigma=1), probability=False)
    plain, rows = seconds(), {}
    for name, place in (("whole grid", None), ("catchment", region)):
        wanted = prediff.Total(sigma=3, region=place)
        rows[name] = {
            "denoiser": seconds(guidance=wanted, probability=False),
            "alignment": seconds(guidance=wanted, probability=False, gradient="alignment"),
            "with probability": seconds(guidance=wanted),
        }
    print(f"CPU time / unguided ({plain:.2f} s), 20 members of {event.name}, {radar.shape[1:]}:")
    print(pd.DataFrame(rows).T / plain)


def physics(model: prediff.Nowcaster, events: list[Event], options: argparse.Namespace) -> None:
    """Each law is bounded at a share of its unguided violation."""
    rows = {}
    for law, share in ((prediff.WaterBudget, 0.2), (prediff.Continuity, 0.4)):
        for seed in range(2):
            storm = prediff.simulate_storm(
                seed, shape=(96, 96), frames=10, step_minutes=10, change=0, wet_share=0.6
            )
            free = model.forecast(storm[:4], 4, guidance=law(at_most=1e9), probability=False)
            bound = law(at_most=share * float(free["achieved"].mean()))
            try:
                guided = model.forecast(storm[:4], 4, guidance=bound, probability=False)
            except UnmetRequest as error:
                print(error)
                continue
            before, after = (prediff.verify(x, storm, [Crps()])["crps"] for x in (free, guided))
            rows[law.__name__, seed] = {
                "violation": float(free["achieved"].mean()),
                "with guidance": float(guided["achieved"].mean()),
                "CRPS / unguided": after / before,
            }
    print(pd.DataFrame(rows).T)


PARTS = {
    "counts": counts,
    "levels": levels,
    "strongest": strongest,
    "time": timing,
    "physics": physics,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "data", type=Path, nargs="+", help="NetCDF files of one event each, or folders"
    )
    parser.add_argument("--model", default="default")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--plain", type=int, default=5000, help="plain members for each count")
    parser.add_argument(
        "--regions", type=int, default=3, choices=range(1, 5), help="for each count"
    )
    parser.add_argument("--every", type=int, default=3, help="count on every Nth event")
    parser.add_argument("--starts", type=int, default=1, help="start times an event, for levels")
    parser.add_argument("--pictures", type=Path, default=Path(), help="a folder")
    options = parser.parse_args()
    pd.set_option("display.precision", 3, "display.width", 200)
    model = prediff.Nowcaster.from_pretrained(options.model, batch_size=16)
    files = [f for path in options.data for f in (sorted(path.glob("*.nc")) or [path])]
    events = [event for event in map(Event.read, files) if event]
    for name in options.parts:
        started = time.process_time()
        PARTS[name](model, events, options)
        print(f"({name}: {time.process_time() - started:.0f} CPU-seconds)\n", flush=True)


if __name__ == "__main__":
    main()

"""Fits a model's calibration to held-out events, by the CRPS."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, product
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch

from prediff.errors import InputError
from prediff.evaluation.candidates import from_forecaster
from prediff.evaluation.evaluator import ask
from prediff.evaluation.radar import RAIN, radar_task
from prediff.evaluation.task import Window
from prediff.io.readers.files import Paths, existing_paths
from prediff.models.calibration import Calibration
from prediff.models.folder import CONFIG_FILE, load_model, save_model
from prediff.nowcast.nowcaster import Nowcaster
from prediff.progress import progress_bar
from prediff.verification import Crps
from prediff.verification.comparison import Comparison
from prediff_autoencoder import from_log_rain, to_log_rain

SPREADS = (1.0, 0.85, 1.15, 1.3)
BENDS = list(product((0.0, -0.3, -0.15, 0.15, 0.3), (0.0, -0.12, -0.06, 0.06, 0.12)))
FEWEST_EVENTS, SAMPLED_PIXELS = 3, 40_000


@dataclass(frozen=True)
class Recalibration:
    """`best` has the least CRPS on all events. `held_out_ratio` is the CRPS of such a choice over
    that of the calibration `before`, on each event when it had no say in the choice.
    """

    before: Calibration
    best: Calibration
    held_out_ratio: float
    events: int

    @property
    def kept(self) -> Calibration:
        return self.best if self.held_out_ratio < 1 else self.before

    def __str__(self) -> str:
        verdict = "it is kept" if self.held_out_ratio < 1 else "the model stays as it was"
        return (
            f"Best on {self.events} events: {self.best}. On events left out of the fit, the CRPS "
            f"is {self.held_out_ratio:.3f} of what it was, so {verdict}."
        )


def recalibrate(
    model: str | Path,
    data: Paths,
    folder: str | Path,
    *,
    members: int = 10,
    starts: int = 3,
    units: str | None = None,
    variable: str | None = None,
    device: str = "auto",
) -> Recalibration:
    """Save `model` in `folder`, with a new calibration if that helps on events left out."""
    folder, paths = Path(folder), existing_paths(data)
    network, manifest = load_model(model)
    if folder.is_file() or (
        (folder / CONFIG_FILE).exists() and load_model(folder)[1].sha256 != manifest.sha256
    ):
        raise InputError(f"{folder}: is a file or holds another model; choose another folder")
    if network.deterministic:
        raise InputError(f"{model}: is deterministic, so it has no probabilities to calibrate")
    nowcaster = Nowcaster(network, device=device)
    candidates = [network.calibration, *(Calibration(s, *bend) for s in SPREADS for bend in BENDS)]
    events, scores = radar_task(paths, starts=starts, units=units, variable=variable).events, []
    with progress_bar("events") as show:
        for done, event in enumerate(events if len(events) >= FEWEST_EVENTS else [], 1):
            windows = (window for window in event.windows() if window.usable)
            total = np.sum(
                [list(_scores(nowcaster, candidates, window, members)) for window in windows], 0
            )
            scores += [total / total[0]] if total.ndim and total[0] > 0 else []
            show(done / len(events))
    if len(scores) < FEWEST_EVENTS:
        raise InputError(f"{paths[0]}: calibration takes at least {FEWEST_EVENTS} events with rain")
    result = choose(np.array(scores), candidates)
    network.calibration = result.kept
    save_model(network, folder, manifest.training)
    return result


def choose(scores: np.ndarray, candidates: list[Calibration]) -> Recalibration:
    """From each event's CRPS (event, candidate), relative to the first candidate's."""
    chosen_by_the_others = (scores.sum(0) - scores).argmin(1)
    held_out = scores[np.arange(len(scores)), chosen_by_the_others].mean()
    return Recalibration(
        candidates[0], candidates[scores.sum(0).argmin()], float(held_out), len(scores)
    )


def _scores(
    nowcaster: Nowcaster, candidates: list[Calibration], window: Window, members: int
) -> Iterator[float]:
    """The summed CRPS of each candidate. Only a new spread needs new members."""
    truth = RAIN.for_scoring(window.truth)
    seen = np.flatnonzero(np.isfinite(truth) & np.isfinite(window.context.values[-1]))
    pixels = np.random.default_rng(0).permutation(seen)[:SAMPLED_PIXELS]
    hour_share = torch.from_numpy((pixels // truth[0].size + 1) / len(truth)).float()
    observed = truth.ravel()[None, pixels]
    for spread, group in groupby(candidates, attrgetter("spread")):
        nowcaster.model.calibration = Calibration(spread)
        forecast = ask(from_forecaster(nowcaster, RAIN), window, members, seed=0)
        log_rain = to_log_rain(torch.from_numpy(forecast.reshape(members, 1, -1)[..., pixels]))
        for candidate in group:
            rates = from_log_rain(candidate.apply(log_rain, hour_share))
            yield float(
                Crps().statistics(Comparison(RAIN.for_scoring(rates.numpy()), observed))["fair"]
            )

"""Fits a model's calibration to held-out events, by the CRPS."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from prediff.errors import InputError
from prediff.evaluation.candidates import from_forecaster
from prediff.evaluation.evaluator import ask, note_training_dates
from prediff.evaluation.protocols import check_whole_number, open_task
from prediff.evaluation.radar import RAIN
from prediff.evaluation.task import Case
from prediff.io.destination import check_output, kind_of
from prediff.io.readers.files import Paths, existing_paths
from prediff.models.calibration import Calibration
from prediff.models.folder import load_model, save_model
from prediff.nowcast.forecaster import MAX_MEMBERS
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
    """What `recalibrate` found.

    Attributes:
        before: The model's calibration as it was.
        best: The calibration with the least CRPS over all events.
        held_out_ratio: For each event in turn, the calibration is chosen on the others and scored
            on it. This is the mean of that CRPS over the CRPS with `before`.
        events: The number of events with rain.
    """

    before: Calibration
    best: Calibration
    held_out_ratio: float
    events: int

    @property
    def kept(self) -> Calibration:
        """The calibration that was saved."""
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
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> Recalibration:
    """Save a model in `folder`, with a new calibration if that helps on events left out.

    Args:
        model: "default", or a model folder.
        data: Radar files or folders with at least three rainy events that it was not trained on.
        folder: Where to save it.
        members: The members of each trial forecast.
        starts: The forecasts in each event.
        device: As for `Nowcaster.from_pretrained`.
        overwrite: Replace another model, or a `config.json` that is not prediff's, in `folder`.
        reading: The options of `open_radar`.

    Example:
        `print(prediff.recalibrate("default", "held-out-events/", "my-model"))`
    """
    check_whole_number("members", members, 2, MAX_MEMBERS)
    folder, paths = Path(folder), existing_paths(data)
    check_output(folder, "model", [model, *paths], overwrite)
    network, manifest = load_model(model)
    # Other weights took hours to train, and are no earlier output of this function.
    if not overwrite and kind_of(folder) and load_model(folder)[1].sha256 != manifest.sha256:
        raise InputError(f"{folder}: holds another model; choose another, or give --overwrite")
    if network.deterministic:
        raise InputError(f"{model}: is deterministic, so it has no probabilities to calibrate")
    nowcaster = Nowcaster(network, name=str(model), device=device)
    nowcaster.training_dates = frozenset(manifest.training.get("training_dates", ()))
    task = open_task(paths, "radar", starts=starts, **reading)
    note_training_dates(task, from_forecaster(nowcaster, RAIN))
    candidates = [network.calibration, *(Calibration(s, *bend) for s in SPREADS for bend in BENDS)]
    events, scores = task.events if len(task.events) >= FEWEST_EVENTS else [], []
    with progress_bar("events") as show:
        for done, event in enumerate(events, 1):
            windows = (window for window in event.windows() if window.usable)
            total = np.sum([_scores(nowcaster, candidates, each, members) for each in windows], 0)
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
    nowcaster: Nowcaster, candidates: list[Calibration], window: Case, members: int
) -> list[float]:
    """The summed CRPS of each candidate. Only a new spread needs new members."""
    truth = RAIN.for_scoring(window.truth)
    seen = np.flatnonzero(np.isfinite(truth) & np.isfinite(window.context.values[-1]))
    pixels = np.random.default_rng(0).permutation(seen)[:SAMPLED_PIXELS]
    hour_share = torch.from_numpy((pixels // truth[0].size + 1) / len(truth)).float()
    observed = truth.ravel()[None, pixels]
    log_rain = {}
    for spread in dict.fromkeys(candidate.spread for candidate in candidates):
        nowcaster.model.calibration = Calibration(spread)
        forecast = ask(from_forecaster(nowcaster, RAIN), window, members, seed=0)
        sampled = forecast.reshape(members, 1, -1)[..., pixels]
        log_rain[spread] = to_log_rain(torch.from_numpy(sampled))

    def crps(candidate: Calibration) -> float:
        rates = from_log_rain(candidate.apply(log_rain[candidate.spread], hour_share)).numpy()
        return float(Crps().statistics(Comparison(RAIN.for_scoring(rates), observed))["fair"])

    return list(map(crps, candidates))

"""Shifts the mean of each denoising transition so that every member meets its goals.

A transition's mean is linear in the clean estimate, so shifting that estimate shifts the mean, in
deterministic and one-step samplers too. The shift lies along S J' a, where a is the gradient of
the goal's measure, J the denoiser's Jacobian and S the covariance of the noise. For Gaussian data
that is exact conditioning: added to a denoiser's estimate it gives the conditional mean (by
Tweedie's formula), and added to a distilled network's input, a conditional sample. Its length is
solved for, so there is no scale to tune.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from prediff_guidance.goal import Goal

Denoiser = Callable[[Tensor, float], Tensor]
MAX_GRADIENTS = 40
SECANT_STEPS = 4
LEAST_PROGRESS, MAX_STALLS = 0.01, 8


@dataclass
class Guide:
    """Wraps a denoiser; call it as that denoiser.

    Attributes:
        decode: From one member's clean latents (a batch of one) to what the goals measure.
        distilled: Whether the denoiser returns a sample, not a mean.
        covariance: Multiplies latents by the covariance of the noise.
        estimator: A differentiable guess of the decoded member from (noisy, noise_level), such as
            an alignment network. By default gradients pass through the decoder and denoiser.
        limit: The largest shift of any latent, in standard deviations. It keeps members among
            those that the model could have made, and so decides which goals are out of reach.
        push: The largest shift so far.
    """

    denoiser: Denoiser
    goals: Sequence[Goal]
    decode: Callable[[Tensor], Tensor]
    distilled: bool = False
    covariance: Callable[[Tensor], Tensor] = torch.clone
    estimator: Denoiser | None = None
    tolerance: float = 0.015
    limit: float = 4.0
    push: float = field(default=0.0, init=False)

    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        if not self.goals:
            return self.denoiser(noisy, noise_level)
        best = [_Search(self, member, noise_level).run() for member in noisy.split(1)]
        self.push = max(self.push, *(float(trial.shift.abs().max()) for trial in best))
        return torch.cat([trial.estimate + trial.shift[1] for trial in best])


@dataclass(frozen=True)
class _Trial:
    shift: Tensor  # of the denoiser's input and of its estimate, stacked
    estimate: Tensor
    values: np.ndarray


class _Search:
    """Newton's method for one member: gradients give directions, secant steps their lengths."""

    def __init__(self, guide: Guide, noisy: Tensor, noise_level: float) -> None:
        self.guide, self.noisy, self.level = guide, noisy, noise_level

    def run(self) -> _Trial:
        start, gradients = self._differentiate(None)
        best, stalls = start, 0
        for _ in range(MAX_GRADIENTS):
            trial = self._step(start, gradients) if gradients else start
            # A step may break a bound that held before, which the next one mends.
            stalls = (
                stalls + 1 if self._miss(trial) > (1 - LEAST_PROGRESS) * self._miss(best) else 0
            )
            best = trial if self._met(trial) else min(best, trial, key=self._miss)
            if self._met(best) or trial is start or stalls == MAX_STALLS:
                break
            start, gradients = self._differentiate(trial)
        return best

    @torch.enable_grad()
    def _differentiate(self, at: _Trial | None) -> tuple[_Trial, dict[int, Tensor]]:
        """The gradients, by the shift, of each target and each broken bound, unless all are met."""
        guide, goals = self.guide, self.guide.goals
        shift = self.noisy.new_zeros(2, *self.noisy.shape) if at is None else at.shift
        of_input, of_estimate = (part.detach().requires_grad_() for part in shift)
        if guide.estimator is None and not all(goal.direct for goal in goals):
            estimate = guide.denoiser(self.noisy + of_input, self.level)
        else:
            estimate = (
                guide.denoiser(self.noisy + shift[0], self.level) if at is None else at.estimate
            )
        decoded = guide.decode(estimate + of_estimate)
        values = [goal.measure(decoded) for goal in goals]
        trial = _Trial(shift, estimate.detach(), np.array([value.item() for value in values]))
        if self._met(trial):
            return trial, {}

        # Direct goals wait for the others, whose broad shifts would undo their fine ones.
        indirect = any(
            not (goal.direct or goal.met(value, guide.tolerance))
            for goal, value in zip(goals, trial.values, strict=True)
        )
        guess = (
            guide.estimator(self.noisy + of_input, self.level)
            if guide.estimator and indirect
            else None
        )
        gradients = {}
        for index, (goal, value) in enumerate(zip(goals, values, strict=True)):
            if goal.direct == indirect or (goal.low != goal.high and goal.met(value.item(), 0)):
                continue
            if guess is not None:
                # The decoder is needed only to know how a shift of the estimate acts.
                through_decoder = value if not guide.distilled else value.detach()
                guessed = goal.measure(guess)
                value = through_decoder + guessed * (value / guessed).detach().nan_to_num(0, 0, 0)
            if value.requires_grad:
                parts = torch.autograd.grad(
                    value, (of_input, of_estimate), retain_graph=True, materialize_grads=True
                )
                gradients[index] = torch.stack(parts)
        return trial, gradients

    def _step(self, start: _Trial, gradients: dict[int, Tensor]) -> _Trial:
        """The best trial in the span of the goals' directions, by Broyden's method."""
        guide, active = self.guide, list(gradients)
        directions = torch.stack([self._direction(guide.goals[i], g) for i, g in gradients.items()])
        values = start.values[active]
        aims = np.array([guide.goals[i].aim(start.values[i], guide.tolerance) for i in active])
        # Rain responds about exponentially, so positive quantities are solved for in logarithms.
        positive = (values > 0) & (aims > 0)
        scale = np.where(positive, values, np.maximum(np.abs(aims), 1e-9))

        def gap(reached: np.ndarray) -> np.ndarray:
            ratio = np.where(positive, aims / np.maximum(reached, 1e-6 * scale), 1)
            return np.where(positive, np.log(ratio), (aims - reached) / scale)

        slopes = (
            np.array([[_dot(g, d) for d in directions] for g in gradients.values()])
            / scale[:, None]
        )
        if not np.isfinite(slopes).all() or not slopes.any():
            return start
        best, lengths, left = start, np.zeros(len(active)), gap(values)
        wanted = np.maximum(left, (aims - values) / scale, where=left < 0, out=left.copy())
        for attempt in range(SECANT_STEPS):
            change = np.linalg.lstsq(slopes, wanted, rcond=1e-3)[0]
            if not change.any():
                break
            move = torch.tensordot(start.shift.new_tensor(lengths + change), directions, 1)
            trial = self._try(move.add_(start.shift).clamp_(-guide.limit, guide.limit), start)
            if self._miss(trial, active) >= self._miss(best, active):
                if best is not start:
                    break
                wanted = wanted / (3 + attempt)
                continue
            best, reached = trial, gap(trial.values[active])
            if self._met(best):
                break
            slopes += np.outer(left - reached - slopes @ change, change) / (change @ change)
            lengths, left, wanted = lengths + change, reached, reached
        return best

    def _direction(self, goal: Goal, gradient: Tensor) -> Tensor:
        direction = torch.zeros_like(gradient)
        if goal.direct:
            direction[1] = gradient[1]
        else:
            direction[0 if self.guide.distilled else 1] = self.guide.covariance(gradient[0])
        return direction / direction.abs().max().clamp_min(1e-30)

    @torch.no_grad()
    def _try(self, shift: Tensor, start: _Trial) -> _Trial:
        same_input = torch.equal(shift[0], start.shift[0])
        estimate = (
            start.estimate if same_input else self.guide.denoiser(self.noisy + shift[0], self.level)
        )
        decoded = self.guide.decode(estimate + shift[1])
        return _Trial(
            shift, estimate, np.array([goal.measure(decoded).item() for goal in self.guide.goals])
        )

    def _met(self, trial: _Trial) -> bool:
        pairs = zip(self.guide.goals, trial.values, strict=True)
        return all(goal.met(value, self.guide.tolerance) for goal, value in pairs)

    def _miss(self, trial: _Trial, among: Sequence[int] = ()) -> float:
        goals = self.guide.goals
        return float(
            np.linalg.norm([goals[i].miss(trial.values[i]) for i in among or range(len(goals))])
        )


def _dot(one: Tensor, other: Tensor) -> float:
    return float((one * other).sum())

"""Guidance of a multistep sampler, by a shift of the mean of each denoising transition.

A transition's mean is linear in the clean estimate, so shifting that estimate shifts the mean, in
deterministic samplers too. The shift lies along S J' a, where a is the gradient of the goal's
measure, J the denoiser's Jacobian and S the covariance of the noise. For Gaussian data that gives
the exact conditional mean, by Tweedie's formula. Its length is solved for, so there is no scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from prediff_guidance.goal import Goal, gradient
from prediff_guidance.noise import unit
from prediff_guidance.solver import Tangent, Trial, solve

Denoiser = Callable[[Tensor, float], Tensor]
LEAST_USE = 0.1  # See `TransitionGuide._directions`.


@dataclass
class TransitionGuide:
    """Wraps a denoiser so that its estimates meet some goals. Call it as that denoiser.

    Attributes:
        denoiser: From noisy latents (member, ...) and their noise level to clean ones.
        goals: The goals of each member, as many for each.
        decode: From clean latents to the rain (member, ...) that the goals measure.
        covariance: Multiplies latents by the covariance of the noise.
        estimator: A differentiable guess of the rain from (noisy, noise_level), such as an
            alignment network. By default gradients pass through the decoder and denoiser.
        tolerance: The share by which a target may be missed.
        limit: The largest shift of any latent, in standard deviations.
        push: Each member's largest shift so far.

    Example:
        guide = TransitionGuide(denoiser, [[Goal(torch.mean, 3.0, 3.0)]] * len(noise), decode)
        rain = decode(sampler(guide, noise))
    """

    denoiser: Denoiser
    goals: Sequence[Sequence[Goal]]
    decode: Callable[[Tensor], Tensor]
    covariance: Callable[[Tensor], Tensor] = torch.clone
    estimator: Denoiser | None = None
    tolerance: float = 0.009
    limit: float = 4.0
    push: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.push = np.zeros(len(self.goals))

    @torch.no_grad()
    def __call__(self, noisy: Tensor, noise_level: float) -> Tensor:
        noisy = noisy.detach().requires_grad_()
        needs_graph = not self.estimator and not all(goal.direct for goal in self.goals[0])
        with torch.set_grad_enabled(needs_graph):
            estimate = self.denoiser(noisy, noise_level)

        def shifted(rows: list[int], shifts: Tensor) -> Tensor:
            """A network's condition is for the whole batch, so finished members run along."""
            clean = estimate.detach().clone()
            clean[rows] += shifts
            return clean

        def attempt(rows: list[int], shifts: Tensor) -> list[Trial]:
            shifts = shifts.clamp(-self.limit, self.limit)
            values = np.array(self._measured(self.decode(shifted(rows, shifts))).tolist())
            return [Trial(shift, values[row]) for row, shift in zip(rows, shifts, strict=True)]

        @torch.enable_grad()
        def differentiate(rows: list[int], shifts: Tensor) -> list[Tangent]:
            clean = shifted(rows, shifts).requires_grad_()
            rain = self.decode(clean)
            guess = self.estimator(noisy, noise_level) if self.estimator else None
            by_clean, directions = [], []
            for index, goal in enumerate(self.goals[0]):
                by_clean.append(gradient(self._measured(rain, index), clean))
                if goal.direct:
                    directions.append(by_clean[-1])
                    continue
                values = estimate * by_clean[-1] if guess is None else self._measured(guess, index)
                directions.append(self._directions(by_clean[-1], gradient(values, noisy)))
            ways, gradients = torch.stack(directions, 1), torch.stack(by_clean, 1)
            ways = torch.nn.functional.normalize(ways.flatten(2), torch.inf, 2, 1e-30)
            reached = np.array(self._measured(rain.detach()).tolist())
            return [
                Tangent.along(ways[row].view_as(gradients[row]), gradients[row], reached[row])
                for row in rows
            ]

        everyone = list(range(len(noisy)))
        starts = attempt(everyone, torch.zeros_like(estimate))
        best = solve(self.goals, starts, attempt, differentiate, self.tolerance)
        shifts = torch.stack([trial.shift for trial in best])
        self.push = np.maximum(self.push, shifts.flatten(1).abs().amax(1).tolist())
        return shifted(everyone, shifts)

    def _directions(self, by_clean: Tensor, by_noisy: Tensor) -> Tensor:
        """S J' a, or S a for a member where that hardly changes the measure.

        From pure noise a denoiser's Jacobian is zero, and an alignment network may be poor.
        """
        wanted, plain = self.covariance(by_noisy), self.covariance(by_clean)
        ours, theirs = ((unit(d.flatten(1)) * by_clean.flatten(1)).sum(1) for d in (wanted, plain))
        useful = ours > LEAST_USE * theirs
        return torch.where(useful.view(-1, *[1] * (wanted.ndim - 1)), wanted, plain)

    def _measured(self, rain: Tensor, index: int | None = None) -> Tensor:
        """The values (member,) of one goal, or (member, goal) of all."""
        if index is None:
            return torch.stack([self._measured(rain, i) for i in range(len(self.goals[0]))], 1)
        pairs = zip(self.goals, rain, strict=True)
        return torch.stack([goals[index].measure(member) for goals, member in pairs])

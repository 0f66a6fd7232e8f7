"""What the diffusion families share: sampling as a process that guidance can take part in."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from prediff.diffusion.sampler import Denoiser, Sampler, choose_sampler
from prediff.models.base import Model
from prediff.models.block import Block, Draw


@dataclass(frozen=True)
class Process:
    """The way from white noise to the rain of some members, in parts that are differentiable.

    Latents are (member, lead, row, column, channel).

    Attributes:
        white: Independent standard normals (member, value).
        colour: The linear map from white noise to the latent noise that the sampler starts from.
        denoiser: Estimates clean latents from noisy ones.
        sampler: Runs a denoiser from noise to clean latents.
        render: From clean latents to rain (member, lead, y, x) in mm/h.
        estimate: The alignment network's guess of that rain, from noisy latents and their level.
        distilled: Whether the denoiser returns a sample, not a mean. Such a process takes one or
            two evaluations, so a gradient can pass through the whole of it.
    """

    white: Tensor
    colour: Callable[[Tensor], Tensor]
    denoiser: Denoiser
    sampler: Sampler
    render: Callable[[Tensor], Tensor]
    estimate: Denoiser
    distilled: bool = False

    def rain(self) -> Tensor:
        """The members (member, lead, y, x) in mm/h. To guide them, replace a part first."""
        return self.render(self.sampler(self.denoiser, self.colour(self.white)))


class DiffusionModel(Model):
    """A family that samples by denoising. It gives `process` and `named_samplers`."""

    @abstractmethod
    def process(self, condition: Any, block: Block, draw: Draw) -> Process:
        """The process that makes the members of `draw`, with `block.sampler`."""

    @abstractmethod
    def named_samplers(self) -> dict[str, Sampler]:
        """The family's own samplers, the default first."""

    @property
    def samplers(self) -> list[str]:  # type: ignore[override]
        return list(self.named_samplers())

    def choose_sampler(self, sampler: Any = None, steps: int | None = None) -> Sampler:
        return choose_sampler(sampler, steps, self.named_samplers())

    def sample(self, condition: Any, block: Block, draw: Draw) -> Tensor:
        return self.process(condition, block, draw).rain()

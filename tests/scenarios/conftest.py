import numpy as np
import pytest
import torch

import prediff
from prediff.diffusion.noise import intensity_noise, lead_minutes
from prediff.diffusion.sampler import FlowSampler
from prediff.models.base import ModelConfig
from prediff.models.diffusion import DiffusionModel, Process

SPREAD = 0.4


class Lognormal(DiffusionModel):
    """The newest frame, carried along, times exp(SPREAD latents), which are Gaussian.

    It costs almost nothing, and its denoisers are exact, so it tests all but the networks.
    """

    SAMPLERS = {"distilled": FlowSampler((1,)), "multistep": FlowSampler((1, 0.8, 0.6, 0.4, 0.2))}  # noqa: RUF012

    def named_samplers(self):
        return self.SAMPLERS

    def stages(self, recipe):
        return []

    def condition(self, pasts, block):
        return block.align(pasts)[:, -1:].nan_to_num(0)

    def process(self, condition, block, draw):
        distilled = block.sampler is self.SAMPLERS["distilled"]
        minutes = lead_minutes(block.scales[0], block.leads)
        noise = intensity_noise(minutes, block.part.coarsened(4), 1)

        def denoiser(noisy, t):
            return noisy if distilled else noisy * (1 - t) / ((1 - t) ** 2 + t**2)

        def render(latents):
            factor = torch.nn.functional.interpolate((SPREAD * latents[..., 0]).exp(), None, 4)
            return block.to_grid(condition * factor)

        def estimate(noisy, t):
            return render(denoiser(noisy, t))

        white = noise.white(draw.streams)
        return Process(white, noise.colour, denoiser, block.sampler, render, estimate, distilled)


@pytest.fixture(scope="session")
def make_toy():
    options = {"device": "cpu", "precision": "float32", "batch_size": 20}
    return lambda **own: prediff.Nowcaster(Lognormal(ModelConfig()), **options | own)


@pytest.fixture(scope="session")
def toy(make_toy):
    return make_toy()


@pytest.fixture
def drizzle():
    """Even rain of 4 mm/h that stands still, on 32x32 pixels of 1 km."""
    radar = prediff.simulate_storm(0, shape=(32, 32), frames=4, step_minutes=10)
    return radar.copy(data=np.full(radar.shape, 4, np.float32))

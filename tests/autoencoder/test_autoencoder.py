import math
from pathlib import Path

import pytest
import torch

import prediff
from prediff.models.folder import load_model
from prediff_autoencoder import (
    MAX_RATE,
    AutoencoderConfig,
    RadarAutoencoder,
    autoencoder_loss,
    from_log_rain,
    to_log_rain,
)


@pytest.fixture(scope="module")
def autoencoder():
    return load_model(Path(__file__).parents[1] / "stored/model-2")[0].autoencoder


@pytest.fixture
def frames():
    return torch.from_numpy(prediff.simulate_storm(2, shape=(96, 96), frames=2).values)


def test_log_rain_has_exact_values_and_an_inverse():
    rates = torch.tensor([0, 0.5, 20, 900, torch.nan])
    assert to_log_rain(rates)[1] == pytest.approx(math.log(2))
    torch.testing.assert_close(
        from_log_rain(to_log_rain(rates)), torch.tensor([0, 0.5, 20, MAX_RATE, 0])
    )


def test_a_trained_autoencoder_keeps_the_rain(autoencoder, frames):
    latents = autoencoder.encode(frames)
    assert latents.numel() == frames.numel() / 2
    decoded = autoencoder.decode(latents)
    assert (decoded - frames).abs().sum() < 0.1 * frames.sum()
    assert float(decoded.sum()) == pytest.approx(float(frames.sum()), rel=0.02)


def test_dry_weather_is_the_zero_latent_and_decodes_dry(autoencoder):
    latents = autoencoder.encode(torch.zeros(32, 32))
    assert not latents.any()
    assert not autoencoder.decode(latents).any()


def test_latents_do_not_depend_on_the_crop(autoencoder, frames):
    whole, crop = map(autoencoder.encode, (frames, frames[:, 16:80, 32:96]))
    torch.testing.assert_close(crop[:, 2:-2, 2:-2], whole[:, 6:18, 10:22], atol=1e-4, rtol=0)


def test_missing_pixels_give_no_gradient():
    autoencoder = RadarAutoencoder(AutoencoderConfig())
    torch.nn.init.ones_(autoencoder.decoder[-1].bias)  # so that it rains where nothing was seen
    terms = autoencoder_loss(autoencoder, torch.full((2, 32, 32), torch.nan), kl_weight=0)
    terms["loss"].backward()
    assert not any(parameter.grad.any() for parameter in autoencoder.parameters())

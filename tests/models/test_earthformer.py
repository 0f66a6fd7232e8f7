import numpy as np
import pytest
import torch
from scipy import stats

import prediff
from prediff import InputError, load_config
from prediff.models.earthformer.losses import (
    DRY_LOG_RAIN,
    censored_log_loss,
    log_normal_cdf,
    rate_deviance,
)
from prediff.models.earthformer.model import EarthformerModel
from prediff.nn.attention import CuboidCrossAttention
from prediff.nn.cuboids import Cuboid
from prediff.verification import Errors
from prediff_autoencoder import from_log_rain, to_log_rain

BRIEF = [
    "data={pool_windows: 32, window_pixels: 64, validation_batches: 1, augmentation: turns}",
    "data.steps_per_window=1",
    "model.network.stem=[[4, 16]]",
    "model.network.levels=[{width: 16, down: 1, pattern: time_window}, {width: 32}]",
    "earthformer={steps: 100, batch_frames: 18, crop_pixels: 32, learning_rate: 0.01}",
]


@pytest.mark.parametrize("vectors", [0, 2])
@torch.no_grad()
def test_cross_attention_equals_masked_attention(vectors):
    torch.manual_seed(0)
    layer = CuboidCrossAttention(8, 1, Cuboid((None, 2, 2)))
    layer.position_bias.normal_()
    tokens, memory, extra = (
        torch.randn(2, 3, 3, 5, 8),
        torch.randn(2, 4, 3, 5, 8),
        torch.randn(2, vectors, 8),
    )
    bias = torch.zeros(45, 60 + vectors)
    for i, (t, y, x) in enumerate(np.ndindex(3, 3, 5)):
        for j, (s, v, u) in enumerate(np.ndindex(4, 3, 5)):
            together = (y // 2, x // 2) == (v // 2, u // 2)
            bias[i, j] = (
                layer.position_bias[0, 19 + t - s, y - v + 1, x - u + 1] if together else -torch.inf
            )
    query = layer.qkv(tokens.flatten(1, 3))[..., :8]
    key, value = layer.qkv(torch.cat([memory.flatten(1, 3), extra], 1))[..., 8:].chunk(2, -1)
    plain = layer.output((query @ key.mT / 8**0.5 + bias).softmax(-1) @ value)
    torch.testing.assert_close(
        layer(tokens, memory, extra if vectors else None).flatten(1, 3), plain
    )


@pytest.mark.parametrize("vectors", [0, 4])
def test_only_global_vectors_carry_news_from_afar(vectors):
    config = load_config("earthformer-small", [f"model.network.global_vectors={vectors}"])
    model = EarthformerModel(config.model).eval()
    torch.nn.init.normal_(model.network.unstem[-2].weight)
    past = torch.rand(1, 4, 16, 512, requires_grad=True)
    model(past, 2, torch.tensor([10.0]), torch.tensor([1.0]))[0][..., :8].sum().backward()
    assert bool(past.grad[..., -8:].any()) == bool(vectors)


def test_the_deviance_is_least_at_the_mean_rate():
    rates = torch.tensor([0, 0, 0, 0.5, 2, 30.0], dtype=torch.float64)
    guesses = torch.linspace(0, 4, 4001, dtype=torch.float64)
    best = guesses[rate_deviance(guesses[:, None], to_log_rain(rates)).mean(1).argmin()]
    assert from_log_rain(best) == pytest.approx(float(rates.mean()), rel=1e-3)


def test_the_likelihood_is_that_of_a_censored_normal():
    losses = censored_log_loss(torch.tensor(0.4), torch.tensor(0.7), torch.tensor([0, 1.5]))
    normal = stats.norm(0.4, 0.7)
    exact = [-normal.logcdf(DRY_LOG_RAIN), -normal.logpdf(1.5) - np.log(2 * np.pi) / 2]
    np.testing.assert_allclose(losses, exact, rtol=1e-5)


def test_the_log_of_the_normal_distribution_is_exact_in_both_tails():
    x = torch.linspace(-30, 8, 77, requires_grad=True)
    values, at = log_normal_cdf(x), x.detach().double().numpy()
    values.sum().backward()
    np.testing.assert_allclose(values.detach(), stats.norm.logcdf(at), rtol=1e-4)
    np.testing.assert_allclose(x.grad, np.exp(stats.norm.logpdf(at) - stats.norm.logcdf(at)), 1e-3)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Enough storms to learn what they share, and not how a few of them grew."""
    folder = tmp_path_factory.mktemp("storms")
    for seed in range(10, 26):
        storm = prediff.simulate_storm(seed, shape=(64, 64), frames=16, step_minutes=10)
        storm.to_netcdf(folder / f"{seed}.nc")
    return folder


@pytest.mark.parametrize(("head", "members"), [("mean", 1), ("heteroscedastic", 8)])
def test_a_trained_earthformer_beats_extrapolation(archive, tmp_path, head, members):
    settled = "earthformer={steps: 200, learning_rate: 0.006}"  # With fewer, rounding decides.
    config = load_config("earthformer-small", [*BRIEF, settled, f"model.head={head}"])
    prediff.train(config, archive, tmp_path)
    storm = prediff.simulate_storm(
        9, shape=(130, 150), frames=13, step_minutes=10, wind_kmh=(15, 5)
    )
    model = prediff.load_forecaster(tmp_path)
    forecast = model.forecast(storm[:4], 8, lead=90)
    moved = prediff.load_forecaster("extrapolation").forecast(storm[:4], lead=90)
    seen = storm[4:].where(moved["unobserved_inflow"] == 0)
    own, baseline = (prediff.verify(each, seen, [Errors()]) for each in (forecast, moved))
    assert forecast.sizes["realization"] == members
    assert own["mse"] < (0.9 if members == 1 else 0.95) * baseline["mse"]
    assert members == 1 or 0.4 < own["spread_error"] < 2.5
    from_two = model.forecast(storm[2:4], 8, lead=90)["precip_intensity"]
    assert from_two.mean() == pytest.approx(float(forecast["precip_intensity"].mean()), rel=0.1)
    with pytest.raises(InputError, match="not Earthformer"):
        model.forecast(storm[:4], guidance=prediff.MeanIntensity(1))
    with pytest.raises(InputError, match="kind earthformer, but the config is for flow"):
        prediff.train(load_config("tiny"), archive, tmp_path / "other", base=tmp_path)

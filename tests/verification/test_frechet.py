import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from prediff import InputError
from prediff.verification import FrechetVideoDistance, frechet_distance


def sample_with(mean, covariance, count, rng):
    """A sample whose mean and covariance are exactly those given."""
    white = rng.normal(size=(count, len(mean)))
    white = np.linalg.qr(white - white.mean(0))[0] * np.sqrt(count - 1)
    return mean + white @ np.linalg.cholesky(covariance).T


@given(st.integers(0, 999), st.integers(1, 6))
def test_the_distance_equals_its_closed_form(seed, features):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(2, features))
    one, other = (f @ f.T for f in rng.normal(size=(2, features, features + 2)))
    root = scipy.linalg.sqrtm(one @ other).real
    expected = np.square(means[0] - means[1]).sum() + np.trace(one + other - 2 * root)
    samples = sample_with(means[0], one, 20, rng), sample_with(means[1], other, 9, rng)
    assert frechet_distance(*samples) == pytest.approx(expected, rel=1e-8)


def test_it_is_exact_with_fewer_samples_than_features():
    sample = np.random.default_rng(0).normal(size=(5, 400))
    sample -= sample.mean(0)
    assert frechet_distance(sample, sample) == pytest.approx(0, abs=1e-9)
    expected = 400 * 2**2 + (3 - 1) ** 2 * sample.var(0, ddof=1).sum()
    assert frechet_distance(sample, 3 * sample + 2) == pytest.approx(expected, rel=1e-10)
    assert np.isnan(frechet_distance(sample[:1], sample))


def test_videos_add_across_batches_and_unobserved_pixels_are_dry_in_both():
    observed = np.random.default_rng(0).gamma(1, size=(6, 3, 4, 4))
    observed[..., 0] = np.nan
    forecast = np.nan_to_num(observed, nan=99)[:, None] + 2
    metric = FrechetVideoDistance(lambda videos: videos.sum((2, 3)))
    metric.update(forecast[:5], observed[:5])
    metric.update(forecast[5], observed[5])
    assert metric.compute() == pytest.approx(3 * (2 * 12) ** 2, rel=1e-5)
    with pytest.raises(InputError, match=r"must give \(batch, feature\)"):
        FrechetVideoDistance(lambda videos: videos).update(forecast, observed)

import numpy as np
import pytest
import scores.categorical
import scores.continuous
import scores.plotdata
import scores.probability
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scores.spatial import fss_2d
from torchmetrics.functional.image import structural_similarity_index_measure

from prediff.verification import (
    INTERVALS,
    WAVELENGTHS,
    Contingency,
    Crps,
    EnsembleMetric,
    Ranks,
    Sharpness,
    Spectrum,
    Ssim,
    all_scores,
    verify,
)

THRESHOLDS = (0.5, 2.0)


def rain(rng, *shape):
    """Mostly zero, and in halves so that there are many ties."""
    return (
        np.round(2 * rng.exponential(2, shape) * (rng.random(shape) < 0.4)).astype(np.float32) / 2
    )


def score(chosen, forecast, observed):
    forecast = np.asarray(forecast, np.float32)
    metric = EnsembleMetric(chosen, *forecast.shape[:2])
    metric.update(forecast, observed)
    return metric.compute()


def agree(ours, theirs):
    np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-6, atol=1e-7)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    coords = {"time": np.arange(3), "y": np.arange(35), "x": np.arange(50)}
    observed = xr.DataArray(rain(rng, 3, 35, 50), coords)
    forecast = (
        observed * 0.5 + xr.DataArray(rain(rng, 6, 3, 35, 50), dims=("realization", *coords))
    ).transpose("realization", ...)
    observed[:, :6, :9] = forecast[:, :, :6, :9] = np.nan
    observed[1, 20, 20] = forecast[:, 2, 30, 5] = np.nan
    ours = verify(forecast, observed, all_scores(THRESHOLDS))
    both = observed.notnull() & forecast.notnull().all("realization")
    return ours, forecast.where(both).astype(float), observed.where(both).astype(float)


def test_crps_agrees_with_scores(case):
    ours, forecast, observed = case
    for suffix, reduce in {
        "": lambda field: field,
        "_avg4": lambda field: field.coarsen(y=4, x=4, boundary="trim").mean(),
        "_max16": lambda field: field.coarsen(y=16, x=16, boundary="trim").max(),
    }.items():
        for name, method in (("crps", "fair"), ("crps_plain", "ecdf")):
            theirs = scores.probability.crps_for_ensemble(
                reduce(forecast), reduce(observed), "realization", method=method
            )
            agree(ours[name + suffix], theirs)


def test_gaussian_crps_equals_its_integral():
    members, observed = np.array([0, 1, 1.5, 4]), 3.0
    x = torch.linspace(-20, 20, 400_001, dtype=torch.float64)
    cdf = torch.distributions.Normal(members.mean(), members.std(ddof=1)).cdf(x)
    integral = torch.trapezoid((cdf - (x >= observed).double()) ** 2, x)
    ours = score(all_scores(), members.reshape(4, 1, 1, 1), [[[observed]]])
    assert ours["crps_gaussian"] == pytest.approx(float(integral), abs=1e-4)


def test_errors_agree_with_scores(case):
    ours, forecast, observed = case
    mean = forecast.mean("realization")
    for name in ("mae", "mse", "rmse", "mean_error"):
        agree(ours[name], getattr(scores.continuous, name)(mean, observed))
    agree(ours["mean_ratio"], scores.continuous.multiplicative_bias(mean, observed))
    agree(ours["mae_members"], scores.continuous.mae(forecast, observed))
    agree(ours["mse_members"], scores.continuous.mse(forecast, observed))
    agree(ours["variance"], forecast.var("realization", ddof=1).mean())


@pytest.mark.parametrize("pool", [1, 4])
@pytest.mark.parametrize("kind", ["", "_members"])
def test_contingency_scores_agree_with_scores(case, kind, pool):
    ours, forecast, observed = case
    fields = (forecast if kind else forecast.mean("realization"), observed)
    fields = [field.coarsen(y=pool, x=pool, boundary="trim").max() for field in fields]
    suffix = kind + ("_pool4" if pool > 1 else "")
    for index, threshold in enumerate(THRESHOLDS):
        operator = scores.categorical.ThresholdEventOperator(default_event_threshold=threshold)
        table = operator.make_contingency_manager(*fields)
        agree(ours["csi" + suffix][index], table.critical_success_index())
        agree(ours["pod" + suffix][index], table.probability_of_detection())
        agree(ours["far" + suffix][index], table.false_alarm_ratio())
        agree(ours["frequency_bias" + suffix][index], table.frequency_bias())
        agree(ours["hss" + suffix][index], table.heidke_skill_score())
    agree(ours["csi_mean" + suffix], ours["csi" + suffix].mean())


def test_probability_scores_agree_with_scores(case):
    ours, forecast, observed = case
    for name, fair in (("brier", False), ("brier_fair", True)):
        theirs = scores.probability.brier_score_for_ensemble(
            forecast, observed, "realization", list(THRESHOLDS), fair_correction=fair
        )
        agree(ours[name], theirs)
    probability = (forecast >= 2).mean("realization").where(observed.notnull())
    event = (observed >= 2).where(observed.notnull())
    agree(ours["roc_area"][1], scores.plotdata.roc(probability, event)["AUC"])
    agree(ours["reliability"][1, 3], event.where(probability == 0.5).mean())


@pytest.mark.filterwarnings("ignore:Encountered a NaN")
def test_the_rank_histogram_agrees_with_scores(case):
    ours, forecast, observed = case
    informative = (forecast != observed).any("realization") & observed.notnull()
    theirs = scores.plotdata.rank_histogram(
        forecast.where(informative), observed.where(informative), "realization"
    )
    agree(ours["rank_histogram"], theirs)


def test_fss_agrees_with_scores(case):
    ours, forecast, observed = case
    for window in (4, 16):
        theirs = fss_2d(
            forecast.mean("realization"),
            observed,
            event_threshold=2,
            window_size=(window, window),
            spatial_dims=("y", "x"),
            threshold_operator=np.greater_equal,
        )
        agree(ours[f"fss_{window}"][1], theirs)


def test_ssim_agrees_with_torchmetrics():
    forecast, observed = torch.from_numpy(rain(np.random.default_rng(0), 2, 1, 1, 30, 40)).double()
    _, image = structural_similarity_index_measure(
        forecast + observed, observed, data_range=20.0, return_full_image=True
    )
    agree(
        score([Ssim(20)], forecast + observed, observed[0])["ssim"], image[..., 5:-5, 5:-5].mean()
    )


def test_a_wave_puts_its_variance_in_its_band():
    wave = np.broadcast_to(3 * np.sin(2 * np.pi * np.arange(64) / 8), (1, 48, 64))
    noise = np.random.default_rng(0).normal(size=(1, 48, 64))
    ours = score([Spectrum()], wave[None], noise)
    np.testing.assert_allclose(ours["spectrum"], 4.5 * (np.array(WAVELENGTHS) == 8), atol=1e-5)
    agree(ours["spectrum_observed"].sum(), noise.var())


def test_exact_values_of_one_pixel():
    ours = score(all_scores([1, 3]), np.reshape([0, 0, 2, 4], (4, 1, 1, 1)), [[[0]]])
    agree([ours["crps_plain"], ours["crps"], ours["entropy"]], [0.625, 1 / 3, 1.5])
    agree(ours["rank_histogram"], [1 / 3, 1 / 3, 1 / 3, 0, 0])
    agree(ours["interval_width"][INTERVALS.index(0.6)], 4)


def test_one_member_has_its_absolute_error_as_crps_and_no_spread():
    ours = score(all_scores(), [[[[1, 5]]]], [[[2, 2]]])
    assert ours["crps"] == ours["crps_gaussian"] == ours["mae"] == 2
    assert np.isnan([ours["spread_error"], *ours["coverage"]]).all()


@pytest.mark.parametrize("members", [4, 19, 30])
def test_a_calibrated_mostly_dry_ensemble_looks_calibrated(members):
    rng = np.random.default_rng(members)
    fields = rain(rng, members + 1, 1, 300, 300) * (rng.random((300, 300)) < 0.5)
    ours = score(all_scores()[:4], fields[1:], fields[0])
    np.testing.assert_allclose(ours["rank_histogram"], 1 / (members + 1), rtol=0.1)
    defined = np.array(INTERVALS) <= (members - 1) / (members + 1) + 1e-9
    np.testing.assert_allclose(ours["coverage"], np.where(defined, INTERVALS, np.nan), atol=0.01)
    assert ours["spread_error"] == pytest.approx(1, abs=0.03)


def test_dry_pixels_do_not_flatter_coverage():
    forecast, observed = np.zeros((20, 1, 10, 10)), np.zeros((1, 10, 10))
    observed[0, 0, 0] = 5
    assert score([Ranks()], forecast, observed)["coverage_90"] == 0


def test_interval_widths_are_those_of_the_quantiles():
    members = np.random.default_rng(0).gamma(1, size=(20, 1, 6, 7)).astype(np.float32)
    low, high = np.quantile(members, [0.05, 0.95], axis=0, method="weibull")
    agree(score([Sharpness((1,))], members, members[0])["interval_width"][-1], (high - low).mean())


def test_nothing_observed_is_undefined_never_perfect():
    ours = score(all_scores(), np.ones((3, 2, 20, 20)), np.full((2, 20, 20), np.nan))
    assert ours.pop("pixels") == ours.pop("reliability_count").sum() == 0
    assert all(np.isnan(value).all() for value in ours.values())


def test_counts_stay_exact_over_billions_of_pixels():
    metric = EnsembleMetric([Contingency((1,)), Crps()], 1, 1)
    metric.update([[[[1, 1, 0]]]], [[[1, 0, 0]]])
    for state in metric.metric_state.values():
        state *= 10**10
    metric.update([[[[1]]]], [[[1]]])
    assert metric.compute()["csi"] == (10**10 + 1) / (2 * 10**10 + 1)


@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.integers(1, 20),
    st.integers(1, 20),
    st.integers(0, 4),
)
def test_batching_and_merging_change_nothing(seed, members, rows, columns, cut):
    rng = np.random.default_rng(seed)
    forecast, observed = rain(rng, 4, members, 2, rows, columns), rain(rng, 4, 2, rows, columns)
    observed[rng.random(observed.shape) < 0.02] = np.nan
    whole, first, second = (EnsembleMetric(all_scores(), members, 2) for _ in range(3))
    whole.update(torch.from_numpy(forecast), torch.from_numpy(observed))
    first.update(forecast[cut:], observed[cut:])
    for one in range(cut):
        second.update(forecast[one], observed[one])
    first.merge_state(second)
    for ours, theirs in ((first.compute(), whole.compute()), (first.by_lead(), whole.by_lead())):
        for name, value in theirs.items():
            np.testing.assert_allclose(ours[name], value, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("outlier", [1e3, 1e12, 1e38])
def test_rounding_never_lets_a_huge_member_lower_the_crps(outlier):
    ours = score([Crps()], np.reshape([1, 2, outlier], (3, 1, 1, 1)), [[[5]]])
    agree(ours["crps"], 1)
    agree(ours["crps_plain"], (1 + 4 * 3 + outlier - 5) / 9)

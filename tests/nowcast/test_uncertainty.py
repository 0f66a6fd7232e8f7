import json
import logging

import numpy as np
import pytest
import torch
import xarray as xr

import prediff
from prediff import InputError
from prediff.evaluation.recalibration import choose
from prediff.models.calibration import Calibration
from prediff.models.folder import load_model, save_model
from prediff.nn.unet import Layer, Level
from prediff.nowcast.variance import VarianceSplit, between_networks
from prediff.plots.panels import plot_uncertainty


@pytest.mark.parametrize(("networks", "members"), [(2, 4), (3, 7), (5, 20)])
def test_the_variance_split_is_unbiased_with_few_networks_and_members(networks, members):
    rng, pixels = np.random.default_rng(0), 200_000
    means = rng.normal(5, 0.5, (networks, pixels))

    def member(network, noise):
        return means[network] + 2 * noise

    between = between_networks(
        [member(network, noise) + rng.normal(0, 0.3, pixels) for network in range(networks)]
        for noise in rng.normal(size=(2, pixels))
    )
    assert between.mean() == pytest.approx(0.25, rel=0.02)
    split = VarianceSplit(networks, lambda: np.full(pixels, 0.25))
    for number in range(members):
        split.add(member(number % networks, rng.normal(size=pixels)))
    (_, aleatoric), _ = split.images()
    assert aleatoric.mean() == pytest.approx(4, rel=0.01)


@torch.no_grad()
def test_a_thinned_block_is_a_draw_of_its_dropout():
    tokens, state = torch.randn(1, 1, 4, 4, 8), Layer(Level(8), None, 0.3).state_dict()

    def block():
        made = Layer(Level(8), None, 0.3)
        made.load_state_dict(state)
        return made

    dropped = block()(tokens.expand(1500, -1, -1, -1, -1))[0]
    thinned = [block().eval() for _ in range(1500)]
    for seed, each in enumerate(thinned):
        each.freeze_dropout(torch.Generator().manual_seed(seed))
    drawn = torch.cat([each(tokens)[0] for each in thinned])
    assert drawn.var(0).mean() == pytest.approx(float(dropped.var(0).mean()), rel=0.1)
    torch.testing.assert_close(drawn.mean(0), dropped.mean(0), atol=0.01, rtol=0)


def test_dropout_puts_both_variances_in_the_file_and_a_plot(storm, tmp_path, command):
    storm[:, :5] = np.nan
    storm.to_netcdf(tmp_path / "radar.nc")
    line = "nowcast radar.nc -o f.nc --model default@dropout=3 --members 6"
    assert command(*line.split(), cwd=tmp_path).returncode == 0
    with prediff.open_forecast(tmp_path / "f.nc") as forecast:
        aleatoric, epistemic = forecast["aleatoric_variance"], forecast["epistemic_variance"]
        total = forecast["precip_intensity"].var("realization", ddof=1)
        np.testing.assert_allclose(aleatoric + 0.8 * epistemic, total, 1e-4, 1e-6)
        assert 0 < epistemic.mean() < 0.3 * aleatoric.mean()
        assert epistemic[:, :5].isnull().all()
        plot_uncertainty(forecast, tmp_path / "a.png")
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_copies_of_one_network_have_its_members_and_no_epistemic_part(model, storm, tmp_path):
    together, alone = prediff.Committee([model, model]).forecast(storm, 5), model.forecast(storm, 5)
    xr.testing.assert_equal(together["precip_intensity"], alone["precip_intensity"])
    assert not together["epistemic_variance"].any()
    with pytest.raises(InputError, match="A@dropout"):
        plot_uncertainty(alone, tmp_path / "a.png")


def test_a_deep_ensemble_sees_a_network_that_differs(storm, tmp_path):
    wetter, _ = load_model("default")
    wetter.calibration = Calibration(gain=0.5)
    save_model(wetter, tmp_path, {})
    forecast = prediff.load_forecaster(f"default+{tmp_path}").forecast(storm, 8)
    epistemic = forecast["epistemic_variance"].mean(("y", "x"))
    assert 0 < 5 * epistemic[0] < epistemic[-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("default+steps", "joins trained models"),
        ("default+", "joins trained models"),
        ("default@dropout=1", "2 to 50 networks"),
        ("default@dropout=999999", "2 to 50 networks"),
        ("default+./missing", "no such model folder"),
    ],
)
def test_a_wrong_committee_is_named(name, message):
    with pytest.raises(InputError, match=message):
        prediff.load_forecaster(name)


def test_corrupted_radar_is_flagged_and_real_radar_is_not(model, real_data, caplog):
    radar = prediff.open_radar(real_data / "formats/knmi", last=4)
    noise = radar.copy(data=np.random.default_rng(0).exponential(1, radar.shape))
    decibels = radar.copy(data=10 * np.log10(200 * radar.values**1.6 + 1))
    with caplog.at_level(logging.WARNING, "prediff"):
        assert 0 < model.stream(radar).header.novelty < 1
        assert not caplog.records
        assert all(model.stream(each).header.novelty > 1 for each in (noise, decibels))
    assert caplog.text.count("unlike anything") == 2


def test_a_dry_sky_is_nothing_new(model, storm):
    assert model.forecast(storm * 0, 1).novelty == 0


def test_a_calibration_that_fits_only_by_chance_is_dropped():
    candidates = [Calibration(), Calibration(gain=0.3), Calibration(gain=-0.3)]
    by_chance = choose(np.array([[1, 0.7, 1.2], [1, 1.1, 0.95], [1, 1.1, 0.95]]), candidates)
    assert (by_chance.best.gain, by_chance.kept) == (0.3, Calibration())
    assert choose(np.array([[1, 0.9, 1.2]] * 3), candidates).kept.gain == 0.3


def test_recalibration_learns_that_rain_grows_and_is_stored(tmp_path, model):
    def growing(seed):
        storm = prediff.simulate_storm(
            seed,
            shape=(64, 64),
            frames=16,
            step_minutes=15,
            wind_kmh=(4, 0),
            wet_share=0.8,
            change=0.3,
        )
        storm[6:] *= np.minimum(1.3 ** np.arange(1, 11), 4)[:, None, None]
        return storm[2:10].assign_coords(time=storm.time[2:10] + np.timedelta64(seed, "D"))

    for seed in range(3):
        growing(seed).to_netcdf(tmp_path / f"{seed}.nc")
    with pytest.raises(InputError, match="at least 3 events"):
        prediff.recalibrate("default", tmp_path / "0.nc", tmp_path / "model")
    result = prediff.recalibrate(
        "default", list(tmp_path.glob("*.nc")), tmp_path / "model", members=4
    )
    assert result.held_out_ratio < 0.9
    assert json.loads((tmp_path / "model/config.json").read_text())["calibration"]["gain"] > 0

    storm, calibrated = growing(7), prediff.load_forecaster(tmp_path / "model")
    before, after = (each.forecast(storm[:4], 8) for each in (model, calibrated))
    assert after.calibration == str(result.kept)
    scores = [prediff.verify(each, storm) for each in (before, after)]
    assert scores[1]["crps"] < 0.9 * scores[0]["crps"]
    assert scores[1]["brier"].sum() < scores[0]["brier"].sum()

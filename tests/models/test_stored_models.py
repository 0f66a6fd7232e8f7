"""Models that earlier releases wrote forecast as they did."""

from pathlib import Path

import numpy as np
import pytest

import prediff
from prediff.geometry.motion import Motion

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("sampler", ["distilled", "multistep"])
@pytest.mark.parametrize("name", ["model-1", "model-2", "model-3"])
def test_stored_weights_give_the_members_that_their_release_gave(name, sampler, monkeypatch):
    """The motion is given and the grain left out, since neither is part of what is stored."""

    def steady(frames):
        return Motion(Motion.still(frames.shape[1:]).velocity + np.float32([4.23, -1.71]))

    monkeypatch.setattr("prediff.nowcast.inputs.estimate_motion", steady)
    monkeypatch.setattr("prediff.models.flow.painter.grain", lambda noise, _: 0 * noise)
    radar = prediff.simulate_storm(
        7, shape=(96, 112), frames=4, step_minutes=10, wind_kmh=(25, -10), wet_share=0.5
    )
    radar[:, :12, :20] = np.nan
    model = prediff.Nowcaster.from_pretrained(
        STORED / name, device="cpu", precision="float32", sampler=sampler
    )
    rain = model.forecast(radar, 2, 90, seed=3)["precip_intensity"]
    with np.load(STORED / f"{name}-forecast.npz") as expected:
        blocks = rain.fillna(0).coarsen(y=16, x=16).mean()
        np.testing.assert_allclose(blocks, expected[sampler], rtol=0.01, atol=0.002)


def test_a_deformation_model_keeps_cores_and_beats_extrapolation():
    storm = prediff.simulate_storm(
        8, shape=(128, 128), frames=10, step_minutes=10, wind_kmh=(15, 5)
    )
    members, moved = (
        prediff.load_forecaster(name).forecast(storm[:4], 8)
        for name in (STORED / "model-3", "extrapolation")
    )
    seen = storm[4:].where(moved["unobserved_inflow"] == 0)
    assert prediff.verify(members, seen)["crps"] < 0.85 * prediff.verify(moved, seen)["crps"]
    cores = (members["precip_intensity"][:, 0] > 5).mean() / (storm[4] > 5).mean()
    assert 0.6 < cores < 1.4

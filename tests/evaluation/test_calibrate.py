from pathlib import Path

import pytest

import prediff
from prediff import InputError
from prediff.evaluation import recalibration
from prediff.models.calibration import Calibration
from prediff.models.folder import load_model, save_model


def test_each_spread_is_forecast_once(radar, invoke, monkeypatch):
    network, manifest = load_model("default")
    network.calibration = Calibration(1.15)
    save_model(network, Path("base"), manifest.training)
    asked = []

    def ask(candidate, window, members, seed):
        asked.append((window.id, candidate.about.get("calibration")))
        return window.context.values[[-1] * members, None].repeat(len(window.truth), 1)

    monkeypatch.setattr(recalibration, "ask", ask)
    invoke("calibrate", radar, "--model", "base", "--starts", 1, "--units", "mm/h", "-o", "new")
    assert len(asked) == len(set(asked)) == 3 * len(recalibration.SPREADS)
    assert load_model("new")[1].sha256 == manifest.sha256


def test_neither_the_input_nor_anothers_files_are_replaced(radar, tmp_path):
    (tmp_path / "config.json").write_text('{"theirs": 1}')
    with pytest.raises(InputError, match="--overwrite"):
        prediff.recalibrate("default", radar, tmp_path)
    stored = Path(__file__).parents[1] / "stored/model-1"
    save_model(load_model(stored)[0], tmp_path / "other", {})
    with pytest.raises(InputError, match="holds another model"):
        prediff.recalibrate("default", radar, tmp_path / "other")
    with pytest.raises(InputError, match="one of the inputs"):
        prediff.recalibrate(tmp_path / "other", radar, tmp_path / "other", overwrite=True)

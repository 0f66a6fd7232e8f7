import logging

import numpy as np
import pytest
import torch

import prediff
from prediff import InputError, load_config
from prediff.evaluation.api import evaluate
from prediff.models.folder import load_model, save_model
from prediff.models.registry import model_family


def write_days(folder, sources, first_day):
    folder.mkdir()
    for day, source in enumerate(sources, first_day):
        storm = prediff.simulate_storm(
            day, shape=(48, 48), frames=16, step_minutes=10, wet_share=0.6
        )
        storm = storm.assign_coords(time=storm.time + np.timedelta64(day, "D"))
        storm.to_dataset().assign_attrs(source=source).to_netcdf(folder / f"{day}.nc")
    return folder


def test_the_record_names_what_the_model_and_its_base_were_trained_on(recipe, tmp_path):
    first = write_days(tmp_path / "first", ["A", "held out"], 0)
    second = write_days(tmp_path / "second", ["B", "C", "held out"], 10)
    held_out = "data.validation_dates=[2000-01-02, 2000-01-13]"
    prediff.train(recipe(held_out), first, tmp_path / "base")
    prediff.train(recipe(held_out), second, tmp_path / "tuned", base=tmp_path / "base")
    record = load_model(tmp_path / "tuned")[1].training
    assert [credit["source"] for credit in record["data"]] == ["A", "B", "C"]
    assert record["training_dates"] == ["2000-01-01", "2000-01-11", "2000-01-12"]


@pytest.mark.parametrize(
    ("bias", "rate", "words"), [(2, 0.3, "is better"), (0, 30, "is not better")]
)
def test_fine_tuning_ends_with_a_verdict(recipe, tmp_path, caplog, monkeypatch, bias, rate, words):
    monkeypatch.setattr(logging.getLogger("prediff"), "propagate", True)
    caplog.set_level(logging.INFO, "prediff")
    torch.manual_seed(0)
    data = write_days(tmp_path / "radar", "AA", 0)
    base = model_family(recipe().kind)(recipe().model).requires_grad_(False)
    base.network[-1].bias += bias
    save_model(base, tmp_path / "base", {})
    config = recipe("data.verdict_windows=2", f"fit.learning_rate={rate}", "fit.steps=12")
    caplog.clear()
    prediff.train(config, data, tmp_path / "tuned", base=tmp_path / "base")
    verdict = load_model(tmp_path / "tuned")[1].training["verdict"]
    models = [tmp_path / "base", tmp_path / "tuned"]
    scores = evaluate(data, models, members=8, starts=2, dates="2000-01-02")["crps"]
    assert [verdict["base_crps"], verdict["crps"]] == pytest.approx(scores.values, rel=0.01)
    assert caplog.messages[-1].startswith(f"The fine-tuned model {words} than its base on 2 held")
    assert caplog.text.index("the base's CRPS") < caplog.text.index("fit: step")


def test_fine_tuning_the_default_keeps_its_autoencoder_and_stops_on_time(archive, tmp_path, model):
    quick = ["minutes=1e-6", "data={pool_windows: 2, validation_batches: 1, verdict_windows: 0}"]
    record = prediff.train(load_config("tiny", quick), archive, tmp_path, base="default")
    tuned, base = load_model(tmp_path)[0], model.model
    assert [stage["step"] for stage in record["stages"].values()] == [1, 1, 1]
    torch.testing.assert_close(
        tuned.autoencoder.encoder.state_dict(), base.autoencoder.encoder.state_dict()
    )
    assert 0 < (tuned.distilled.mean_head.bias - base.distilled.mean_head.bias).abs().max() < 0.01
    with pytest.raises(InputError, match="kind flow, but the config is for baseline"):
        prediff.train("unet-small", archive, tmp_path / "other", base="default")

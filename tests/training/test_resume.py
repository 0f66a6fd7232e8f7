import json
import shutil

import pytest
import safetensors.torch
import torch
import xarray as xr

import prediff
from prediff import InputError, load_config
from prediff.models.folder import load_model


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_config_base_or_data_is_refused(recipe, archive, tmp_path, interrupted):
    run, wetter = tmp_path / "run", shutil.copytree(archive, tmp_path / "wetter")
    prediff.train(recipe(), archive, tmp_path / "base")
    interrupted(recipe("checkpoint_minutes=0"), archive, run)
    radar = xr.load_dataarray(archive / "0-0.nc")
    radar.copy(data=radar.values * 1.1).to_netcdf(wetter / "0-0.nc")
    before = files(run)
    for config, data, options, message in [
        (recipe("seed=1"), archive, {}, "seed was 0, and is now 1"),
        (recipe("optimizer=adamw"), archive, {}, 'optimizer was "muon"'),
        (recipe("fit.learning_rate=1"), archive, {}, "fit.learning_rate was 0.003"),
        (recipe("model.width=40"), archive, {}, "model.width was 32"),
        (load_config("unet-small"), archive, {}, "kind was"),
        (recipe(), archive / "1-0.nc", {}, "other frames"),
        (recipe(), wetter, {}, "other values"),
        (recipe(), archive, {"units": "dBZ"}, "other values"),
        (recipe(), archive, {"base": tmp_path / "base"}, "began without --from"),
    ]:
        with pytest.raises(InputError, match=message):
            prediff.train(config, data, run, resume=True, **options)
    assert files(run) == before
    moved = shutil.copytree(archive, tmp_path / "moved")
    record = prediff.train(recipe("minutes=99", "fit.learning_rate=1e-4"), moved, run, resume=True)
    assert record["stages"]["fit"]["step"] == 6


def test_a_resume_remembers_its_base(recipe, archive, tmp_path, interrupted, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prediff.train(recipe(), archive, "base")
    prediff.train(recipe("seed=1"), archive, "other")
    prediff.train(recipe(), archive, "whole", base="base")
    interrupted(recipe("checkpoint_minutes=0"), archive, "run", base="base")
    with pytest.raises(InputError, match=r"from other weights \(base\)"):
        prediff.train(recipe(), archive, "run", base="other", resume=True)
    monkeypatch.chdir("run")
    assert prediff.train(recipe(), archive, ".", resume=True)["base"] == "base"
    assert load_model(tmp_path / "run")[1].sha256 == load_model(tmp_path / "whole")[1].sha256


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["config.json", "losses.csv"])
def test_unrelated_files_are_never_replaced(recipe, archive, tmp_path, name, resume):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / name).write_text('{"mine": 1}')
    before = files(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        prediff.train(recipe(), archive, tmp_path, resume=resume)
    assert files(tmp_path) == before


def test_a_model_is_replaced_only_on_request_and_never_as_the_base(recipe, archive, tmp_path):
    prediff.train(recipe(), archive, tmp_path)
    with pytest.raises(InputError, match="--resume or --overwrite"):
        prediff.train(recipe(), archive, tmp_path)
    with pytest.raises(InputError, match="one of the inputs"):
        prediff.train(recipe(), archive, tmp_path, base=tmp_path, overwrite=True)
    record = prediff.train(recipe("fit.steps=2"), archive, tmp_path, overwrite=True)
    assert record["stages"]["fit"]["step"] == 2


def test_runs_of_older_formats_resume(archive, tmp_path):
    stages = ("autoencoder", "denoiser", "distillation", "alignment")
    quick = ["data={pool_windows: 1, validation_batches: 1}", *(f"{s}.steps=1" for s in stages)]
    config, checkpoints = load_config("tiny", quick), tmp_path / "checkpoints"
    prediff.train(config, archive, tmp_path)
    trained = load_model(tmp_path)[0].denoiser
    for name in ("config.json", "checkpoints/run.json", "checkpoints/alignment.safetensors"):
        (tmp_path / name).unlink()
    for stage, version in (("denoiser", 1), ("distillation", 2)):
        path = checkpoints / f"{stage}.safetensors"
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["prediff"]) | {"format_version": version}
        del header["progress"]["skipped"]
        tensors = safetensors.torch.load_file(path)
        older = {k: v for k, v in tensors.items() if version == 2 or "surroundings" not in k}
        safetensors.torch.save_file(older, path, {"prediff": json.dumps(header)})
    with pytest.raises(InputError, match="began without --from"):
        prediff.train(config, archive, tmp_path, base="default", resume=True)
    with pytest.raises(InputError, match="another shape"):
        prediff.train(
            load_config("tiny", [*quick, "model.autoencoder.width=4"]),
            archive,
            tmp_path,
            resume=True,
        )
    prediff.train(config, archive, tmp_path, resume=True)
    resumed = load_model(tmp_path)[0].denoiser
    assert torch.equal(resumed.stem.weight, trained.stem.weight)
    assert not resumed.context.surroundings_input.weight.any()

    # Fine-tuning leaves no checkpoint of the autoencoder, and a new one would not fit the rest.
    for name in ("config.json", "checkpoints/autoencoder.safetensors"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="began with --from"):
        prediff.train(config, archive, tmp_path, resume=True)

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import HfApi, RepoUrl

from prediff import InputError, Nowcaster
from prediff.models.folder import SHIPPED_MODELS, load_model, save_model


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED_MODELS / "default", tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_saving_replaces_the_older_model_and_loads_back(folder):
    model, _ = load_model(folder)
    model.distilled.mean_head.bias.fill_(0.25)
    save_model(model, folder, {})
    torch.testing.assert_close(
        load_model(folder)[0].state_dict(), model.state_dict(), atol=0, rtol=0
    )
    assert len(list(folder.glob("*.safetensors"))) == 1


@pytest.mark.parametrize("change", [lambda w: w.popitem(), lambda w: w.update(extra=torch.ones(1))])
def test_a_missing_or_extra_weight_is_an_error(folder, change):
    weights = safetensors.torch.load_file(next(folder.glob("*.safetensors")))
    change(weights)
    content = safetensors.torch.save(weights)
    checksum = hashlib.sha256(content).hexdigest()
    (folder / f"weights-{checksum[:12]}.safetensors").write_bytes(content)
    edit_config(folder, sha256=checksum)
    with pytest.raises(InputError, match="does not fit"):
        load_model(folder)


def test_damaged_weights_are_an_error(folder):
    path = next(folder.glob("*.safetensors"))
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(InputError, match="checksum"):
        load_model(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit_config(folder, format_version=99)
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        load_model(folder)


def test_a_hub_id_is_fetched_but_a_mistyped_path_is_not(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or folder
    )
    monkeypatch.chdir(folder.parent)
    load_model("service/nowcaster")
    with pytest.raises(InputError, match="no such model folder"):
        load_model("model/typo")
    assert asked == ["service/nowcaster"]


def test_a_model_of_format_1_is_saved_again_unchanged(storm, tmp_path):
    stored = Path(__file__).parents[1] / "stored/model-1"
    save_model(load_model(stored)[0], tmp_path, {})
    before, after = (Nowcaster.from_pretrained(f).forecast(storm, 2) for f in (stored, tmp_path))
    assert after["precip_intensity"].equals(before["precip_intensity"])
    assert "novelty" not in before.attrs | after.attrs


def test_save_pretrained_keeps_the_weights_and_the_credits(model, tmp_path):
    model.save_pretrained(tmp_path / "copy")
    again = Nowcaster.from_pretrained(tmp_path / "copy").to("cpu")
    assert (again.checksum, again.trained_on) == (model.checksum, model.trained_on)
    (tmp_path / "config.json").write_text('{"another": "program"}')
    with pytest.raises(InputError, match="overwrite"):
        model.save_pretrained(tmp_path)


def test_push_to_hub_uploads_a_folder_that_loads(model, tmp_path, monkeypatch):
    def upload(_, repo_id, folder_path, delete_patterns):
        shutil.copytree(folder_path, tmp_path / repo_id)

    monkeypatch.setattr(HfApi, "create_repo", lambda _, name, **__: RepoUrl(name))
    monkeypatch.setattr(HfApi, "upload_folder", upload)
    assert model.push_to_hub("user/name").endswith("user/name")
    assert load_model(tmp_path / "user/name")[1].sha256 == model.checksum

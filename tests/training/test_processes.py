import pytest
import safetensors.torch
import torch

import prediff
from prediff import load_config
from prediff.models.flow import losses as flow

SETTINGS = [
    "minutes=600",
    "precision=float32",
    "checkpoint_minutes=0",
    "model.dropout=0.1",
    "data={pool_windows: 4, validation_batches: 1}",
    *(f"{stage}.steps=3" for stage in ("autoencoder", "denoiser", "distillation", "alignment")),
]
INTERRUPTED = """
import sys, prediff, torch
from prediff.models.flow import losses as flow

loss, calls = flow.flow_matching_loss, []

def dying(model, batch):
    calls.extend([1] * torch.is_grad_enabled())
    if len(calls) > int(sys.argv[3]):
        raise KeyboardInterrupt
    return loss(model, batch)

flow.flow_matching_loss = dying
config = prediff.load_config("tiny", sys.argv[4:])
try:
    prediff.train(config, sys.argv[1], sys.argv[2])
except KeyboardInterrupt:
    flow.flow_matching_loss = loss
    print("interrupted")
    torch.distributed.is_initialized() and torch.distributed.barrier()
    prediff.train(config, sys.argv[1], sys.argv[2], resume=True)
"""


def weights(folder):
    return {
        f"{path.stem}/{name}": tensor
        for path in (folder / "checkpoints").glob("*.safetensors")
        for name, tensor in safetensors.torch.load_file(path).items()
        if name.startswith("network/")
    }


def test_two_processes_match_one_that_accumulates_and_both_resume(
    archive, tmp_path, launch_two, monkeypatch, capsys
):
    (tmp_path / "run.py").write_text(INTERRUPTED)
    assert (
        launch_two("run.py", archive, "two", 2, *SETTINGS, cwd=tmp_path).count("interrupted") == 2
    )
    monkeypatch.setattr(flow, "flow_matching_loss", flow.flow_matching_loss)
    alone = ["accumulation=2", "gradient_checkpointing=true"]
    monkeypatch.setattr("sys.argv", ["", archive, tmp_path / "one", 4, *SETTINGS, *alone])
    exec(INTERRUPTED, {})
    assert "interrupted" in capsys.readouterr().out

    prediff.train(load_config("tiny", SETTINGS), archive, tmp_path / "half")
    one, two, half = (weights(tmp_path / name) for name in ("one", "two", "half"))

    def distance(other):
        return float(torch.cat([(one[name] - other[name]).flatten() for name in one]).norm())

    assert distance(two) == pytest.approx(0, abs=0.02 * distance(half))
    assert prediff.load_forecaster(tmp_path / "two").model.novelty.limit > 0

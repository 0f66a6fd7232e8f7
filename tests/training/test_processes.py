import json
import sys
from dataclasses import asdict, replace

import safetensors.torch
import torch

import prediff

INTERRUPTED = """
import sys
sys.path.append(sys.argv[1])
import prediff, torch
from small_model import SmallModel

loss, calls = SmallModel.loss, []

def dying(model, batch):
    calls.extend([1] * torch.is_grad_enabled())
    if len(calls) > 3:
        raise KeyboardInterrupt
    return loss(model, batch)

SmallModel.loss = dying
try:
    prediff.train("config.yaml", sys.argv[2], "two")
except KeyboardInterrupt:
    SmallModel.loss = loss
    print("interrupted")
    torch.distributed.barrier()
    prediff.train("config.yaml", sys.argv[2], "two", resume=True)
"""


def test_two_processes_that_resume_match_one_that_accumulates(
    recipe, archive, tmp_path, launch_two
):
    config = recipe("checkpoint_minutes=0", "data.pool_windows=4")
    (tmp_path / "config.yaml").write_text(json.dumps(asdict(config)))
    (tmp_path / "run.py").write_text(INTERRUPTED)
    assert launch_two("run.py", sys.path[0], archive, cwd=tmp_path).count("interrupted") == 2
    prediff.train(replace(config, accumulation=2), archive, tmp_path / "one")
    prediff.train(config, archive, tmp_path / "half")

    def weights(name):
        tensors = safetensors.torch.load_file(tmp_path / name / "checkpoints/fit.safetensors")
        return torch.cat([tensors[key].flatten() for key in sorted(tensors) if "network/" in key])

    one, two, half = map(weights, ("one", "two", "half"))
    assert (one - two).norm() < 0.02 * (one - half).norm()
    assert prediff.load_forecaster(tmp_path / "two").model.novelty.limit > 0

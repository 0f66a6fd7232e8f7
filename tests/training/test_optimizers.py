import copy

import pytest
import torch
from torch import nn

from prediff.training import optimizers
from prediff.training.checkpoint import TrainingState


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(a, b) for a, b in ((32, 48), (48, 32), (32, 48))))


def take_steps(network, steppers, count=3):
    for step in range(count):
        network.zero_grad()
        inputs = torch.randn(200, 32, generator=torch.Generator().manual_seed(step))
        (network(inputs) - inputs.repeat(1, 2)[:, :48]).square().mean().backward()
        for optimizer in steppers:
            optimizer.step()


@pytest.mark.parametrize("bfloat16", [False, True])
def test_muon_moves_as_torchs_does(network, monkeypatch, bfloat16):
    monkeypatch.setattr(optimizers, "has_fast_bfloat16", lambda device: bfloat16)
    ours, theirs = copy.deepcopy(network), copy.deepcopy(network)
    take_steps(ours, [optimizers.Muon([layer.weight for layer in ours], 0.5, lr=0.01)])
    weights = [layer.weight for layer in theirs]
    take_steps(theirs, [torch.optim.Muon(weights, 0.01, 0.5, adjust_lr_fn="match_rms_adamw")])
    for first, a, b in zip(network, ours, theirs, strict=True):
        assert (a.weight - b.weight).norm() < 0.05 * (b.weight - first.weight).norm()


@pytest.mark.parametrize(("began", "asked"), [("muon", "adamw"), ("adamw", "muon")])
def test_a_checkpoint_resumes_with_its_optimiser_and_state(network, tmp_path, began, asked):
    first, second = (TrainingState(copy.deepcopy(network), name, 0.1) for name in (began, asked))
    assert any(isinstance(each, optimizers.Muon) for each in first.optimizers) == (began == "muon")
    take_steps(first.network, first.optimizers)
    first.save(tmp_path / "stage.safetensors")
    second.load(tmp_path / "stage.safetensors")
    for state in (first, second):
        take_steps(state.network, state.optimizers)
    torch.testing.assert_close(*(s.network.state_dict() for s in (first, second)), rtol=0, atol=0)

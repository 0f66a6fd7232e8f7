from pathlib import Path

import pytest

import prediff

QUICK = [
    "kind=small_model:SmallModel",
    "minutes=600",
    "precision=float32",
    "fit={steps: 6, batch_frames: 6}",
    "data={window_pixels: 48, pool_windows: 2, steps_per_window: 2, validation_batches: 1}",
    "data.verdict_windows=0",
]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Makes quick configs of the example model, which lies outside the package."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    (tmp_path / "empty.yaml").touch()
    return lambda *changes: prediff.load_config(tmp_path / "empty.yaml", [*QUICK, *changes])


@pytest.fixture
def watch_loss(recipe, monkeypatch):
    """Has `change(call, terms)` see each training batch's loss, and returns the weights seen."""
    import torch
    from small_model import SmallModel

    loss = SmallModel.loss

    def watch(change):
        seen = []

        def watched(model, batch):
            terms = loss(model, batch)
            if torch.is_grad_enabled():
                seen.append(model.network[0].weight.detach().clone())
                change(len(seen), terms)
            return terms

        monkeypatch.setattr(SmallModel, "loss", watched)
        return seen

    return watch


@pytest.fixture
def interrupted(watch_loss):
    """Trains until the fourth batch, where it is killed."""

    def kill(call, terms):
        if call == 4:
            raise KeyboardInterrupt

    def train(*arguments, **options):
        watch_loss(kill)
        with pytest.raises(KeyboardInterrupt):
            prediff.train(*arguments, **options)

    return train


@pytest.fixture(autouse=True)
def no_curves(request, monkeypatch):
    """Drawing them takes longer than these runs do."""
    if "curves" not in request.node.name:
        monkeypatch.setattr("prediff.training.monitor.write_curves", lambda *_: None)

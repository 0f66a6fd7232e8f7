"""Each loss outside the flow family can be driven down on one batch."""

import numpy as np
import pytest
import torch

from prediff import load_config
from prediff.data.datasets import RadarWindows
from prediff.hardware import seeded
from prediff.models.registry import model_family
from prediff.training.batches import on_device

LEVELS = "[{width: 16, down: 1, pattern: axial}, {width: 16, down: 1, pattern: axial}]"
SMALL = {
    "earthformer-small": [
        "model.network={stem: [[2, 16]], levels: [{width: 16, down: 1}, {width: 16}]}"
    ],
    "unet-small": ["model.widths=[16, 16]"],
    "convlstm-small": ["model.widths=[16, 8]"],
    "prediff-sevir-lr": [
        "model.autoencoder={widths: [8, 8, 8], layers: 1, latent_channels: 4, norm_groups: 2}",
        f"model={{denoiser: {{levels: {LEVELS}}}, alignment: {{levels: {LEVELS}}}}}",
        "adversarial.critic_width=4",
    ],
}


@pytest.fixture(scope="module")
def window(archive):
    whole = RadarWindows(archive / "0-0.nc", pixels=32, augmentation=None)[0]
    return type(whole)(whole.past, whole.future[:2], whole.step_minutes, whole.pixel_km)


@pytest.mark.parametrize(
    ("config", "change", "name", "term", "share"),
    [
        ("earthformer-small", "model.head=mean", "earthformer", "loss", 0.25),
        ("earthformer-small", "model.head=log_mean", "earthformer", "loss", 0.25),
        ("earthformer-small", "model.head=heteroscedastic", "earthformer", "loss", 0.25),
        ("unet-small", "seed=0", "baseline", "loss", 0.25),
        ("convlstm-small", "seed=0", "baseline", "loss", 0.25),
        ("prediff-sevir-lr", "seed=0", "autoencoder", "error", 0.25),
        ("prediff-sevir-lr", "seed=0", "adversarial", "error", 0.5),
        ("prediff-sevir-lr", "seed=0", "denoiser", "loss", 0.25),
        ("prediff-sevir-lr", "seed=0", "alignment", "loss", 0.25),
    ],
)
def test_a_loss_can_overfit_one_batch(window, config, change, name, term, share):
    crop = f"{name}={{batch_frames: 1, crop_pixels: {32 if name == 'adversarial' else 16}}}"
    recipe = load_config(config, [*SMALL[config], change, crop, "model.dropout=0"])
    with seeded(0):
        model = model_family(recipe.kind)(recipe.model)
        [stage] = (each for each in model.stages(recipe) if each.name == name)
    schedule, losses = getattr(recipe, name), []
    pool = [stage.feed.prepare(window, schedule)]
    batch = on_device(stage.feed.cut(pool, np.random.default_rng(0), schedule), model.device)
    optimizer = torch.optim.Adam(stage.network.parameters(), 0.01, fused=True)
    while len(losses) < 2 or losses[-1] > share * losses[0]:
        assert len(losses) < 120, losses
        with seeded(0):  # The noise is part of the batch.
            terms = stage.loss(batch)
        optimizer.zero_grad()
        terms["loss"].backward()
        optimizer.step()
        losses.append(terms[term].item())
    assert 0 < losses[0] < np.inf
    assert losses[-1] <= share * losses[0]

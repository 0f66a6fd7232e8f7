from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import prediff
from prediff.data.windows import Window
from prediff.diffusion.sampler import FlowSampler
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame
from prediff.geometry.motion import Motion
from prediff.hardware import seeded
from prediff.models.flow import painter
from prediff.models.flow.batches import Batch
from prediff.models.flow.conditioning import observe
from prediff.models.flow.context import LatentLayout, Observations
from prediff.models.flow.deformation_noise import DeformationNoise
from prediff.models.flow.denoiser import CuboidDenoiser, DenoiserConfig, conditioned
from prediff.models.flow.inflow import fill_unobserved
from prediff.models.flow.key_leads import spaced_leads, to_all_leads
from prediff.models.flow.model import FlowModel
from prediff.models.flow.scores import pair_crps
from prediff.models.flow.trends import trend_fields
from prediff.nn.unet import Level
from prediff.scenarios.members import Members
from prediff.training.batches import on_device
from prediff_autoencoder import render

STAGES = ("autoencoder", "denoiser", "distillation", "alignment")


def stage_and_batch(kind, name):
    sizes = [f"{stage}={{batch_frames: 3, crop_pixels: 32}}" for stage in STAGES]
    space = f"model.autoencoder={{kind: {kind}, trends: {kind == 'deformation'}}}"
    recipe = prediff.load_config("tiny", [space, *sizes])
    frames = prediff.simulate_storm(
        3, shape=(64, 64), frames=7, step_minutes=15, wet_share=0.8
    ).values
    model = FlowModel(recipe.model).requires_grad_(False)
    (stage,) = (each for each in model.stages(recipe) if each.name == name)
    pool = [stage.feed.prepare(Window(frames[:4], frames[4:], 15, 1), getattr(recipe, name))]
    batch = stage.feed.cut(pool, np.random.default_rng(0), getattr(recipe, name))
    return stage, on_device(batch, model.device)


@pytest.mark.parametrize("kind", ["frame", "deformation"])
@pytest.mark.parametrize("name", STAGES)
def test_each_loss_can_overfit_one_batch(kind, name):
    with seeded(0):
        stage, batch = stage_and_batch(kind, name)
    optimizer = torch.optim.Adam(stage.network.requires_grad_().parameters(), 0.01)
    losses = []
    for _ in range(60):
        with seeded(1):
            losses.append(stage.loss(batch)["loss"])
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
        if losses[-1] < 0.75 * losses[0]:
            break
    assert 0 < losses[-1] < 0.75 * losses[0]


@pytest.mark.parametrize("kind", ["frame", "deformation"])
@pytest.mark.parametrize("name", STAGES[1:])
def test_unobserved_pixels_are_out_of_the_loss(kind, name):
    stage, batch = stage_and_batch(kind, name)
    terms = stage.loss(batch._replace(rates=batch.rates * torch.nan))
    assert terms["loss"] == terms.get("strain", 0)  # which is a penalty on the members alone


def test_two_members_estimate_the_crps_without_bias():
    pairs = torch.randn(2, 400_000, generator=torch.Generator().manual_seed(0))
    exact = (2**0.5 - 1) / np.pi**0.5  # of a standard normal, at 0
    assert pair_crps(pairs, torch.zeros(()), 1).mean() == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(("leads", "rows", "columns"), [(1, 4, 4), (5, 12, 28), (17, 20, 8)])
def test_an_untrained_denoiser_samples_its_first_guess_on_any_grid(leads, rows, columns):
    levels = (Level(16), Level(32, down=1, up=2, pattern="local_dilated", global_vectors=2))
    network = CuboidDenoiser(
        DenoiserConfig(2, levels, levels), LatentLayout(4, 3, 3, 3)
    ).requires_grad_(False)
    observed = Observations(
        torch.randn(1, 2, rows, columns, 3),
        torch.ones(1, 2, rows, columns, 1),
        torch.rand(1, leads, rows, columns, 3),
        torch.rand(1, 1, rows, columns, 27),
        torch.empty(1, 0, 0),
        torch.empty(1, 0, 0, 0),
        5 * torch.arange(1.0, leads + 1)[None],
        torch.tensor([5.0]),
        torch.tensor([1.0]),
    )
    context, noise = network.context(observed), torch.randn(2, leads, rows, columns, 3)
    exact = context.mean + context.deviation * noise
    many_steps = FlowSampler(tuple(1 - step / 24 for step in range(24)), order=2)
    torch.testing.assert_close(
        many_steps(conditioned(network, context), noise), exact, atol=0.03, rtol=0
    )
    network.distilled = True
    torch.testing.assert_close(FlowSampler((1,))(conditioned(network, context), noise), exact)


@torch.no_grad()
def test_deformation_noise_is_standard_and_smooth_in_time():
    with seeded(0):
        noise = DeformationNoise(4)(5 * torch.arange(1.0, 13)[None], Box(0, 0, 12, 12)).draw(300)
    torch.testing.assert_close(noise.var((0, 2, 3)), torch.ones(12, 4), atol=0.3, rtol=0)
    steps = noise[..., 1].diff(dim=1)
    assert (steps[:, 1:] * steps[:, :-1]).mean() > 0.5 * steps[:, 1:].square().mean()


def test_beyond_coverage_lies_the_mirror_image():
    rates = np.tile(np.arange(100, dtype=np.float32), (64, 1))
    log_rain, seen = fill_unobserved(rates, Box(0, -40, 64, 100))
    np.testing.assert_array_equal(seen[0], np.arange(140) >= 40)
    np.testing.assert_allclose(np.expm1(log_rain[:, 40:]) / 2, rates, rtol=1e-5)
    mirrored = np.expm1(log_rain[32, :32]) / 2
    np.testing.assert_allclose(mirrored, np.arange(40, 8, -1), atol=5)


def test_trends_find_a_cell_s_own_drift_and_growth():
    y, x = np.mgrid[:64, :64].astype(np.float32)

    def cell(age, drift=(0, 0), growth=0):
        distance = np.hypot(x - 32 + age * drift[0], y - 32 + age * drift[1])
        return (3 - age * growth) * np.exp(-((distance / 8) ** 2))

    def fields(**change):
        older = np.stack([cell(age, **change) for age in (3, 2, 1)])
        return trend_fields(cell(0), older, np.zeros((16, 16, 2), np.float32))

    drifting, growing = fields(drift=(1, -0.5)), fields(growth=0.2)
    across, down = drifting[9:11, 8, 8]
    assert 0.7 < across < 1  # It is damped.
    assert down == pytest.approx(-across / 2, rel=0.02)
    exact = (cell(0) - cell(1, growth=0.2)).reshape(16, 4, 16, 4).mean((1, 3))
    np.testing.assert_allclose(growing[1], exact, atol=1e-6)
    assert not fields()[1:].any()


def test_absent_frames_show_no_trend():
    newest = np.random.default_rng(0).random((32, 32), np.float32)
    older = np.full((1, 32, 32), np.nan, np.float32)
    assert not trend_fields(newest, older, np.zeros((8, 8, 2), np.float32))[1:].any()


def test_skipping_dry_patches_changes_nothing(monkeypatch):
    stored = Path(__file__).parents[1] / "stored/model-3"
    exact_model = prediff.Nowcaster.from_pretrained(stored, device="cpu", precision="float32")
    radar = prediff.simulate_storm(2, shape=(128, 320), frames=4, step_minutes=15, wet_share=0.5)
    radar[:, :, 90:] = 0
    counts, paint = [], painter.paint
    monkeypatch.setattr(
        painter, "paint", lambda f, *a, **k: counts.append(f.shape[1]) or paint(f, *a, **k)
    )
    some, painted = exact_model.forecast(radar, 2)["precip_intensity"], sum(counts)
    monkeypatch.setattr(painter, "_may_be_wet", lambda bound: bound > -np.inf)
    np.testing.assert_allclose(exact_model.forecast(radar, 2)["precip_intensity"], some, atol=0.07)
    assert painted < 0.8 * (sum(counts) - painted)


def test_a_member_is_painted_alike_in_parts_and_with_a_true_gradient(exact_model, monkeypatch):
    radar = prediff.simulate_storm(2, shape=(64, 96), frames=4, step_minutes=20, wet_share=0.8)
    inputs, leads = exact_model.prepare(radar, 1, 60, 0)
    model = Members(exact_model, inputs, Box.of((64, 96)), leads, 0).function()
    white = model.white([0])
    whole = model.rain([0], white)
    monkeypatch.setattr(painter, "CACHED_PATCHES", 5)
    torch.testing.assert_close(model.rain([0], white), whole, atol=0.07, rtol=0)

    value, gradient = model.gradients([torch.mean], [0], white)
    step = 0.1 * gradient[0] / gradient.norm()
    less, more = (model.values([torch.mean], [0], white + way).item() for way in (-step, step))
    assert value.item() == pytest.approx(whole.mean().item(), rel=0.01)
    assert (more - less) / 0.2 == pytest.approx(gradient.norm().item(), rel=0.05)


@given(st.integers(1, 15), st.floats(2, 20))
def test_fields_that_are_linear_in_time_come_back_from_their_key_leads(leads, step):
    keys, fields = spaced_leads(leads, step), torch.arange(2.0 * leads).reshape(1, leads, 2)
    assert keys[:3] == [0, 1, 2][:leads]
    assert np.diff([-1, *keys]).max() * step <= max(16, step)
    torch.testing.assert_close(to_all_leads(fields[:, keys], keys), fields)


def test_the_grain_is_not_stretched_with_the_frame():
    fields = torch.zeros(1, 1, 6, 32, 32)
    fields[:, :, 0], fields[:, :, 4] = torch.linspace(-1, 1, 32), 1  # Every row reads the same row.
    noise = torch.randn(1, 64, 64, generator=torch.Generator().manual_seed(0))
    painted = render(fields, torch.zeros(1, 128, 128), noise, mottle=1.5)[0, 0]
    down, across = (painted.diff(dim=axis).abs().numpy() for axis in (0, 1))
    assert down.mean() == pytest.approx(across.mean(), rel=0.1)
    assert down[63].mean() == pytest.approx(down.mean(), rel=0.3)  # where the noise repeats


def test_a_turned_crop_is_the_crop_of_turned_radar():
    recipe = prediff.load_config("default")
    space = FlowModel(recipe.model).autoencoder
    frames = prediff.simulate_storm(3, shape=(64, 64), frames=4, wet_share=0.8).values
    velocity = np.tile(np.float32([2, -1]), (16, 16, 1))

    def observed(frames, velocity):
        frame = LagrangianFrame(Motion(velocity), (0, 0), (64, 64))
        return observe(space, frames.copy(), frame, 2, 5, 1)

    # This draw flips the rows, and then swaps rows and columns.
    rng = SimpleNamespace(random=iter([0, 0, 1]).__next__, lognormal=lambda *_: np.ones(2))
    empty = torch.zeros(1, 2, 0, 0)
    turned = space.varied(Batch(observed(frames, velocity), empty, empty, empty), rng).observed
    expected = observed(frames[:, ::-1].swapaxes(1, 2), np.tile(np.float32([1, 2]), (16, 16, 1)))
    for name in ("latents", "ground", "surroundings", "smooth"):
        torch.testing.assert_close(
            getattr(turned, name), getattr(expected, name), atol=0.01, rtol=0
        )

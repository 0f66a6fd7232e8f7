import numpy as np
import pytest
import torch

import prediff
from prediff.models.baselines.networks import ConvLSTM, _Cell

QUICK = [
    "data={window_pixels: 32, pool_windows: 1, validation_batches: 1}",
    "model.widths=[4, 4, 4]",
    "baseline={steps: 1, batch_frames: 1, crop_pixels: 32}",
]


@pytest.mark.parametrize("name", ["unet-small", "convlstm-small"])
def test_a_baseline_trains_and_forecasts_any_grid_and_lead(name, archive, tmp_path, storm):
    prediff.train(prediff.load_config(name, QUICK), archive / "0-0.nc", tmp_path)
    forecast = prediff.load_forecaster(tmp_path).forecast(storm[:, :37, :51], members=5, lead=80)
    assert forecast["precip_intensity"].shape == (1, 8, 37, 51)
    assert np.isfinite(forecast["precip_intensity"]).all()


@torch.no_grad()
def test_on_one_pixel_the_cell_is_torchs_lstm():
    cell, plain = _Cell(3), torch.nn.LSTMCell(3, 3)
    order = torch.arange(12).reshape(4, 3)[[1, 0, 3, 2]].flatten()
    plain.weight_ih[:], plain.weight_hh[:] = cell.gates.weight[order, :, 1, 1].chunk(2, dim=1)
    plain.bias_ih[:], plain.bias_hh[:] = cell.gates.bias[order], 0
    inputs, *state = torch.randn(3, 2, 3)
    ours = cell(*(each[..., None, None] for each in (inputs, *state)))
    torch.testing.assert_close([each[..., 0, 0] for each in ours], list(plain(inputs, state)))


def test_the_convlstms_last_lead_depends_on_the_oldest_frame():
    past = torch.rand(1, 4, 2, 8, 8, requires_grad=True)
    ConvLSTM([4, 4])(past, 3)[:, -1].sum().backward()
    assert past.grad[:, 0].any()

import cv2
import numpy as np
import pytest
import torch

import prediff
from prediff_autoencoder import (
    Basis,
    DeformationAutoencoder,
    measure_displacement,
    render,
    smooth_fields,
    to_log_rain,
)
from prediff_autoencoder.deformation import MARGIN

INNER = slice(MARGIN, -MARGIN)


@pytest.fixture
def scene():
    """A newest frame with its margin, and the frame 5 pixels east and 3 north of it, grown."""
    rates = prediff.simulate_storm(2, shape=(192, 192), frames=1, wet_share=0.9).values[0]
    newest = to_log_rain(torch.from_numpy(rates))
    ground = torch.zeros(1, 1, 2, 32, 32)
    smooth = smooth_fields(newest, torch.ones_like(newest), newest[None], newest)
    basis = Basis(newest[None], smooth[None], ground, torch.ones(1, 1), torch.ones(1))
    return basis, newest.roll((-3, 5), (0, 1))[INNER, INNER] + 0.25


def test_a_known_displacement_and_growth_are_encoded(scene):
    basis, future = scene
    moves = measure_displacement(basis.pixels[0, INNER, INNER].numpy().copy(), future[None].numpy())
    np.testing.assert_allclose(np.median(moves, (0, 1, 2)), (-5, 3), atol=0.4)
    latents = DeformationAutoencoder(4, 8).encode(
        future[None, None], torch.from_numpy(moves)[None], basis
    )
    np.testing.assert_allclose(
        latents[..., :3].detach().flatten(0, 3).median(0).values, (0.5, -5 / 8, 3 / 8), atol=0.05
    )


@torch.no_grad()
def test_the_decoder_applies_the_change_to_the_real_pixels(scene):
    (basis, future), decoder = scene, DeformationAutoencoder(4, 8).decoder
    for weight in (decoder.gains.weight, decoder.gains.bias, decoder.residual.weight):
        weight.zero_()
    latents = torch.tensor([0.5, -5 / 8, 3 / 8, 0]).expand(1, 1, 16, 16, 4)
    painted = render(decoder(latents, basis), basis.pixels, torch.zeros_like(basis.pixels))
    torch.testing.assert_close(painted[0, 0, 2:-2, 2:-2], future[2:-2, 2:-2], atol=1e-3, rtol=0)


@pytest.mark.parametrize("cells", [18, 48])
def test_fields_are_interpolated_bilinearly_at_any_size(cells):
    fields = torch.zeros(1, 1, 6, cells, cells)
    fields[0, 0, 3] = offset = torch.rand(cells, cells, generator=torch.Generator().manual_seed(0))
    painted = render(fields, torch.zeros(1, 8, 8), torch.zeros(1, 8, 8))[0, 0]
    np.testing.assert_allclose(painted, cv2.resize(offset.numpy(), None, fx=4, fy=4), atol=1e-5)

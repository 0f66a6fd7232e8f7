import numpy as np
import pytest
from scipy import ndimage

import prediff
from prediff.geometry.boxes import Box
from prediff.geometry.lagrangian import LagrangianFrame, despeckle
from prediff.geometry.motion import Motion, to_lattice
from prediff.geometry.optical_flow import estimate_motion


def sliding(east, south, frames=4):
    field = prediff.simulate_storm(3, shape=(256, 256), frames=1, wet_share=0.6).values[0]
    return np.stack(
        [np.roll(field, (south * t, east * t), (0, 1))[48:208, 48:208] for t in range(frames)]
    )


@pytest.mark.parametrize(("east", "south"), [(0, 0), (3, -2), (-12, 7)])
def test_a_known_shift_is_found(east, south):
    velocity = estimate_motion(sliding(east, south)).velocity
    np.testing.assert_allclose(velocity.mean(axis=(0, 1)), (east, south), atol=0.4)


def test_a_missing_frame_or_a_blind_wedge_does_not_change_the_speed():
    frames = sliding(4, 2)
    frames[2] = np.nan
    frames[:, np.tri(160, k=-90, dtype=bool)] = np.nan
    np.testing.assert_allclose(estimate_motion(frames).velocity.mean(axis=(0, 1)), (4, 2), atol=0.4)


@pytest.mark.parametrize("blind", [slice(0, 48), slice(112, 160)], ids=["upwind", "downwind"])
def test_the_edge_of_coverage_does_not_hold_the_rain_back(blind):
    frames = prediff.simulate_storm(
        4, shape=(128, 160), frames=4, wind_kmh=(48, 0), wet_share=0.95
    ).values
    whole = estimate_motion(frames).velocity[..., 0].mean(0)
    frames[..., blind] = np.nan
    seen = np.isfinite(frames[0, 0, ::4])
    speeds = estimate_motion(frames).velocity[..., 0].mean(0)
    np.testing.assert_allclose(speeds[seen], whole[seen], rtol=0.1)


def test_scattered_gaps_do_not_hide_the_motion():
    frames = sliding(4, 2)
    frames[:, np.random.default_rng(0).random((160, 160)) < 0.5] = np.nan
    np.testing.assert_allclose(estimate_motion(frames).velocity.mean(axis=(0, 1)), (4, 2), atol=0.4)


def test_rain_that_moves_under_a_pixel_a_step_is_followed():
    field = prediff.simulate_storm(3, shape=(256, 256), frames=1, wet_share=0.6).values[0]
    frames = np.stack([ndimage.shift(field, (0, t / 2), order=1, mode="wrap") for t in range(4)])
    assert estimate_motion(frames).velocity[..., 0].mean() == pytest.approx(0.5, rel=0.1)


def relative_error(field, pixels, clutter=0):
    east, south = round(0.8 * pixels), round(-0.6 * pixels)
    frames = np.stack([np.roll(field, (south * t, east * t), (0, 1)) for t in range(-3, 1)])
    velocity = estimate_motion((frames + clutter).astype(np.float32)).velocity
    wet = to_lattice(field) > 0.1
    return np.linalg.norm(velocity[wet].mean(0) - (east, south)) / np.hypot(east, south)


@pytest.fixture(params=["simulated", "mrms_storm_5", "knmi_20100826", "arso_20260821_2"])
def field(request):
    if request.param == "simulated":
        return prediff.simulate_storm(3, shape=(384, 384), frames=1).values[0]
    path = request.getfixturevalue("real_data") / f"radar/train/{request.param}.nc"
    return np.nan_to_num(prediff.open_radar(path, last=20).values[0])


@pytest.mark.parametrize(("step", "pixel_km"), [(4, 2), (5, 1), (10, 1), (10, 0.5), (15, 0.5)])
def test_rain_at_120_kmh_is_followed(field, step, pixel_km):
    assert relative_error(field, 120 * step / 60 / pixel_km) < 0.1


@pytest.mark.parametrize("pixels", [5, 10, 20])
def test_standing_clutter_does_not_hold_the_rain_back(field, pixels):
    rng = np.random.default_rng(0)
    clutter = (rng.random(field.shape) < 0.05) * rng.uniform(1, 30, field.shape)
    assert relative_error(field, pixels, clutter) < 0.1


def test_dry_frames_stand_still():
    assert not estimate_motion(np.zeros((3, 9, 5), np.float32)).velocity.any()


def test_paths_follow_a_rotation():
    y, x = np.mgrid[:50, :50].astype(np.float32) * 4 - 100
    path = Motion(np.pi / 24 * np.stack([-y, x], axis=-1)).trace(Box.of((200, 200)), 12)
    np.testing.assert_allclose(path[-1, 25, 35], (-40, 40), atol=0.3)  # a quarter turn at radius 40


def travelling_vortex():
    """It turns a quarter in 12 steps about pixel (100, 100), which moves 5 pixels east a step."""
    y, x = np.mgrid[:50, :50].astype(np.float32) * 4 - 100
    steering = np.tile(np.float32([5, 0]), (50, 50, 1))
    return Motion(steering + np.pi / 24 * np.stack([-y, x], axis=-1), steering)


def test_a_vortex_travels_with_the_steering():
    motion, box = travelling_vortex(), Box.of((200, 200))
    np.testing.assert_allclose(motion.trace(box, 12)[-1, 25, 35], (20, 40), atol=0.3)
    # The cell at (140, 100) has then come to (160, 140).
    np.testing.assert_allclose(motion.departures(box, 12)[-1, 35, 40], (-20, -40), atol=3)


def test_a_cell_keeps_its_own_motion_where_another_went_before():
    y, x = np.mgrid[:192, :384]

    def cell(row, column):
        return 20 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 150)

    frames = [cell(96 + 2 * t, 80 + 8 * t) + cell(96 - 2 * t, 160 + 8 * t) for t in range(-3, 1)]
    motion = estimate_motion(np.float32(frames))
    south, steady = (
        each.trace(Box.of((192, 384)), 12)[:, 24, 20, 1]
        for each in (motion, Motion(motion.velocity))
    )
    assert (np.diff(south) > 0).all()
    assert 12 < south[-1] <= 24
    assert steady[-1] < steady[-2]  # A field that stood still would turn it north.


def test_rain_stands_still_on_the_moving_frame():
    frames = sliding(3, -2, frames=7)
    moving = LagrangianFrame(Motion(np.tile(np.float32([3, -2]), (40, 40, 1))), (32, 16), (64, 96))
    aligned = np.concatenate([moving.align_past(frames[:4]), moving.align_future(frames[4:])])
    np.testing.assert_array_equal(aligned, np.broadcast_to(frames[3, 32:96, 16:112], aligned.shape))


def test_specks_are_filled_and_blind_areas_are_not():
    frame = np.full((20, 20), 2, np.float32)
    frame[:, 12:] = np.nan
    damaged = frame.copy()
    damaged[3, 3], damaged[9, 5] = np.nan, 8000
    np.testing.assert_allclose(despeckle(damaged), frame, rtol=1e-6)


def test_the_simulator_is_seeded_and_moves_with_its_wind():
    storm = prediff.simulate_storm(5, frames=4, wind_kmh=(48, 24))
    assert storm.identical(prediff.simulate_storm(5, frames=4, wind_kmh=(48, 24)))
    assert not storm.equals(prediff.simulate_storm(6, frames=4, wind_kmh=(48, 24)))
    np.testing.assert_allclose(
        estimate_motion(storm.values).velocity.mean(axis=(0, 1)), (4, -2), atol=0.5
    )


def test_cells_in_standing_rain_do_not_set_all_of_it_moving(real_data):
    path = real_data / "radar/train/dpc_northwest_20250323_0000.nc"
    frames = prediff.open_radar(path).values[52:56]
    wet = to_lattice(np.nan_to_num(frames[-1])) > 0.5
    # Its cells move at 7 pixels a step, and the rain as a whole at 3.
    assert np.linalg.norm(estimate_motion(frames).velocity[wet].mean(0)) < 4.5

"""A stand-in for the rain beyond coverage, which a forecast needs wherever rain drifts in."""

import cv2
import numpy as np
import torch

from prediff.geometry.boxes import Box
from prediff.geometry.motion import LATTICE, displaced_pixels, read_pixels, to_lattice
from prediff_autoencoder import to_log_rain

BLUR_REACH_PIXELS = 16
DEEPEST_PIXELS = 64  # Further out, the mirror image is folded back.


def fill_unobserved(rates: np.ndarray, box: Box) -> np.ndarray:
    """Log rain in a box that may reach past the frame, and 1 where it was observed: (2, y, x).

    Unobserved pixels get the mirror image of the rain inside the nearest edge of coverage. That
    has the right amount and texture, where repeating the edge would draw streaks.
    """
    grid = Box.of(rates.shape)
    wider = (box.grown(BLUR_REACH_PIXELS) | grid).snapped(LATTICE)
    whole = cut_out(rates, wider)
    region = box.within(wider).region
    seen = np.isfinite(whole[region])
    if not seen.all():
        blind = (to_lattice(np.isnan(whole).astype(np.float32)) > 0).astype(np.uint8)
        distance = cv2.distanceTransform(blind, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        distance = cv2.GaussianBlur(np.minimum(distance, sum(blind.shape)), (0, 0), 1.5)
        outward = np.dstack(np.gradient(distance)[::-1])
        outward /= np.linalg.norm(outward, axis=-1, keepdims=True) + 1e-6
        pixels = LATTICE * distance[..., None]
        depth = DEEPEST_PIXELS - np.abs(pixels % (2 * DEEPEST_PIXELS) - DEEPEST_PIXELS)
        places = displaced_pixels(-outward * (pixels + depth), (0, 0), wider.shape)
        whole = np.where(np.isnan(whole), read_pixels(whole, places), whole)
    return np.stack([to_log_rain(torch.from_numpy(whole[region])).numpy(), seen], dtype=np.float32)


def cut_out(frames: np.ndarray, box: Box) -> np.ndarray:
    """A box of frames (..., y, x), NaN where it reaches past them."""
    part = np.full((*frames.shape[:-2], *box.shape), np.nan, np.float32)
    shared = box & Box.of(frames.shape[-2:])
    if min(shared.shape) > 0:
        part[(..., *shared.within(box).region)] = frames[(..., *shared.region)]
    return part

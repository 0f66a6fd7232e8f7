"""The default recipe: autoencoder, denoiser, distillation, alignment."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prediff.datasets.archive import Split
from prediff.datasets.latents import Batch, encode_window, latent_crops
from prediff.models.flow import LatentDiffusion
from prediff.radar.motion import LATTICE
from prediff.training.config import FlowConfig, Schedule
from prediff.training.distillation import distillation_loss
from prediff.training.objectives import alignment_loss, flow_matching_loss
from prediff.training.run import Run
from prediff_autoencoder import autoencoder_loss


def train_flow(model: LatentDiffusion, config: FlowConfig, run: Run) -> None:
    autoencoder = model.autoencoder

    def latents(schedule: Schedule, split: Split, rng: np.random.Generator) -> Iterator[Batch]:
        encode = partial(encode_window, autoencoder=autoencoder, smallest=schedule.crop_pixels)
        for pool in run.pools(encode, split, rng):
            yield latent_crops(pool, rng, schedule.batch_frames, schedule.crop_pixels)

    run.plan(("denoiser", "distillation", "alignment"), ("autoencoder",), 4 * LATTICE)
    if not run.fine_tuning:
        run.fit(
            "autoencoder",
            autoencoder,
            partial(autoencoder_loss, autoencoder, kl_weight=config.autoencoder.kl_weight),
            run.frame_batches,
            lambda: autoencoder.calibrate(run.sample_frames(config.autoencoder)),
        )
    run.fit("denoiser", model.denoiser, partial(flow_matching_loss, model), latents)
    if not run.fine_tuning:
        model.distilled.load_state_dict(model.denoiser.state_dict())
    distil = partial(distillation_loss, model, schedule=config.distillation)
    run.fit("distillation", model.distilled, distil, latents)
    run.fit("alignment", model.alignment, partial(alignment_loss, model), latents)

"""The default recipe: autoencoder, denoiser, distillation, alignment."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prediff.data.archive import Split
from prediff.geometry.motion import LATTICE
from prediff.models.flow.batches import Batch, encode_window, latent_crops
from prediff.models.flow.distillation import distillation_loss
from prediff.models.flow.losses import alignment_loss, flow_matching_loss
from prediff.models.flow.model import FlowModel
from prediff.training.config import FlowRecipe, Schedule
from prediff.training.run import Run
from prediff_autoencoder import autoencoder_loss


def train_flow(model: FlowModel, config: FlowRecipe, run: Run) -> None:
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

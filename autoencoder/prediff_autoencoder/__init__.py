"""Two light variational autoencoders for radar: of frames, and of how the newest one changes."""

from prediff_autoencoder.adversarial import PatchCritic, adversarial_losses
from prediff_autoencoder.deformation import Basis, DeformationAutoencoder, render, smooth_fields
from prediff_autoencoder.displacement import measure_displacement
from prediff_autoencoder.loss import autoencoder_loss
from prediff_autoencoder.model import AutoencoderConfig, RadarAutoencoder
from prediff_autoencoder.scale import MAX_RATE, from_log_rain, to_log_rain

__all__ = [
    "MAX_RATE",
    "AutoencoderConfig",
    "Basis",
    "DeformationAutoencoder",
    "PatchCritic",
    "RadarAutoencoder",
    "adversarial_losses",
    "autoencoder_loss",
    "from_log_rain",
    "measure_displacement",
    "render",
    "smooth_fields",
    "to_log_rain",
]

"""A light variational autoencoder for radar frames, and its losses."""

from prediff_autoencoder.adversarial import PatchCritic, adversarial_losses
from prediff_autoencoder.loss import autoencoder_loss
from prediff_autoencoder.model import AutoencoderConfig, RadarAutoencoder
from prediff_autoencoder.scale import MAX_RATE, from_log_rain, to_log_rain

__all__ = [
    "MAX_RATE",
    "AutoencoderConfig",
    "PatchCritic",
    "RadarAutoencoder",
    "adversarial_losses",
    "autoencoder_loss",
    "from_log_rain",
    "to_log_rain",
]

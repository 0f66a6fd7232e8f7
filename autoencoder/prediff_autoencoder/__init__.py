"""A light variational autoencoder for radar frames, and its loss."""

from prediff_autoencoder.loss import autoencoder_loss
from prediff_autoencoder.model import AutoencoderShape, RadarAutoencoder
from prediff_autoencoder.scale import MAX_RATE, from_log_rain, to_log_rain

__all__ = [
    "MAX_RATE",
    "AutoencoderShape",
    "RadarAutoencoder",
    "autoencoder_loss",
    "from_log_rain",
    "to_log_rain",
]

"""The UNet and ConvLSTM baselines of the Earthformer paper (Gao et al. 2022)."""

# The ConvLSTM baseline for any radar folder, in a quarter of an hour on two cores.
extends: unet-small
model: {network: convlstm, widths: [16, 32, 48]}

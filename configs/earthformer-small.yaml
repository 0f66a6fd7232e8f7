# An Earthformer for any radar folder, in a quarter of an hour on two cores.
kind: earthformer
minutes: 15
data: {pool_windows: 256}
model: {dropout: 0.1}

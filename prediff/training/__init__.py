"""Training: configs, batches, the loop, checkpoints and what is reported."""

"""Training batches from radar archives."""

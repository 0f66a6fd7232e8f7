"""Data to train and score on: radar archives, SEVIR and simulated storms."""

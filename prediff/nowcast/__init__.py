"""From the last radar frames to an ensemble."""

"""The kinds of trained model, their folders, and the shipped weights."""

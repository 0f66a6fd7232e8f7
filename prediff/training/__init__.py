"""Training: configs, objectives, the loop and the recipe."""

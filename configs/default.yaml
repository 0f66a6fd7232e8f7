# The first half of the recipe of the default model. Other keys keep the values in docs/training.md.
minutes: 100

# The recipe of the shipped model. Its validation dates are those of its own training data, so
# for other data use `standard`, which is the same recipe with dates chosen for you.
minutes: 100
data:
  validation_dates: [2000-01-06, 2010-08-26, 2025-03-15, 2025-03-28]

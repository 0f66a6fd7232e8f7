# The recipe of the shipped model; keys that are not named keep the values in docs/training.md.
minutes: 100
data:
  # Dates of the shipped model's data. On data with none of them, a tenth of the days is held out.
  validation_dates: [2000-01-06, 2010-08-26, 2025-03-15, 2025-03-28]

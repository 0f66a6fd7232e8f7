# An Earthformer for any radar folder, in a quarter of an hour on two cores.
kind: earthformer
minutes: 15
data:
  # On data with none of these dates, a tenth of the days is held out.
  validation_dates: [2000-01-06, 2010-08-26, 2025-03-15, 2025-03-28]
  pool_windows: 256
model: {dropout: 0.1}

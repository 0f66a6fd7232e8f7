# The run that made tests/stored/model-3. Its dates belong to the data in docs/deformation.md.
extends: deformation
minutes: 53
data:
  pool_windows: 1536
  workers: 1
  validation_dates: [2000-01-06, 2010-08-26, 2025-03-15, 2025-03-28, 2026-07-18, 2026-07-26]

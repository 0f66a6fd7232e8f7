"""What users derive from a forecast: maps of statistics, and series for places."""

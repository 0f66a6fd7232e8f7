"""Pictures of radar and forecasts."""

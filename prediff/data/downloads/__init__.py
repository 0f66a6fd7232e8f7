"""Public data, fetched over HTTP."""

"""The SEVIR storm archive: its catalogue, its VIL files and the published windows."""

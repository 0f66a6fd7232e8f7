"""Radar data: readers, units, motion, the storm simulator and NetCDF output."""

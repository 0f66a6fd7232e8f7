"""Grids, boxes, regions, motion and the Lagrangian frame."""

"""A self-contained web page to explore a forecast in."""

from prediff.plots.viewer.page import plot_viewer as plot_viewer

"""Drawing a flamegraph as SVG, for a profile or for a comparison of two."""

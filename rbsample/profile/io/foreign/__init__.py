"""Readers of the files that other profilers write."""

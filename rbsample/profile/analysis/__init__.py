"""Selects, sums and compares profiles."""

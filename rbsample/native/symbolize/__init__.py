"""Gives native frames their names and lines."""

"""Readers of the files that other profilers write, one module a kind.

Each turns its file into stacks and runs through `builder`, and raises ValueError for what is malformed.
"""

"""Whom to sample: attaching to a process, starting a command, and following the tree of their descendants.

These modules take no samples, and import nothing of the loop or the core.
"""

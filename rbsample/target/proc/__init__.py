"""What /proc tells of a live process: its maps, children, threads, waits, limits and permissions.

A file that is gone or forbidden reads as empty. These modules know no Ruby.
"""

"""One look at every thread: `process` takes it of a process or a core file, and `tree` of several over time.

A snapshot is a single tick of the same core that the sampler uses.
"""

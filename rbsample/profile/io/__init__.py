"""Reads and writes profiles as files.

`loading` is the way in: it tells what kind of file it has, and merges what it reads. `recording` and
`batch_coding` are our own format, and `foreign/` has other profilers'. Every file is untrusted, and held to
`limits`. It imports the model and `analysis/`.
"""

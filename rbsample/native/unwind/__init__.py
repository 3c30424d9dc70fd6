"""Turns a capture into C frames.

`unwinder` steps from frame to frame by the tables of `eh_frame`, by `frame_pointers`, or through `jit` code.
Of the rest of `native`, this package may import `capture` and `regions`.
"""

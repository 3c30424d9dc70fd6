"""Turns a capture into C frames.

`unwinder` steps from frame to frame by the tables of `eh_frame`, by `frame_pointers`, or through `jit` code.
`instructions` decodes machine code, and `link_register` finds what aarch64 leaves off the stack.
Of the rest of `native`, this package may import `capture` and `regions`.
"""

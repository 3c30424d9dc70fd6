"""ELF binaries. A `binary.Binary` is one that a target has loaded.

It looks for a symbol in the target's memory (`image`), then in the binary's file (`file`), and then in a
separate debug file (`debug_files`). `records` parses the structs that all three share.

It may import the `memory`, `maps` and `files` modules of `rbsample.target`.
"""

"""A running process or a core file, as bytes and files. It knows nothing of Ruby.

`base.Target` is what the two have in common, and `memory.Memory` is how their bytes are read.
`process.LiveProcess` is the first kind and `coredump.file.CoreFile` the second. `elf` finds the binaries that
either has loaded, `files` opens the paths that it names without trusting them, and `proc` reads /proc.
For reading all of a heap with NumPy, there are `bulk`, `spans`, `residency` and `malloc`.

It may import `rbsample.profile` and `rbsample.errors`.
"""

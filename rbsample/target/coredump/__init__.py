"""A core file as a target. `file.CoreFile` is the way in.

`notes` reads what the core says of its process, and `memory` serves its bytes. Code and constants that were
not dumped come from the binaries. It may import the rest of `rbsample.target`, but not the live process.
"""

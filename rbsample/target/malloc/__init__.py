"""What a process's malloc holds, read from the allocator's own structs and without its symbols.

`detection` says which allocator it is. `glibc` and `jemalloc` each give the `Usage` and the `Chunks` of
`model`, and `pointers` finds which chunk points to which.
"""

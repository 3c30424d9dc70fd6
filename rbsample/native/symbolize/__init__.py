"""Names native frames.

`symbols` and `perf_map` are read in this process. The `symbolizer` has a `worker` process read `dwarf` and
`demangle`. The `catalog` keeps what is known of each binary. This package imports no other part of `native`.
"""

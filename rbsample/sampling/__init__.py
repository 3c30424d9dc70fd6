"""Taking samples: the sampler and its loop, the process tree, the collector, and snapshots.

`interface` describes the tick, which runs in `rbsample._core` or in `twin`. `reader` is the Python side of
either. This package may import `native`, `operations`, `ruby`, `target` and `profile`.
"""

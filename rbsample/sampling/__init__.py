"""Taking samples. `sampler` runs `loop` on a thread, and `collector` turns its ticks into batches.

`interface` describes the tick, which runs in `rbsample._core` or in `twin`, and `reader` is the Python side
of either. `processes` says whom to sample.
It may import `native`, `operations`, `ruby`, `target` and `profile`.
"""

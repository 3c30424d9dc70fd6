"""Taking samples. `sampler` runs `loop` on a thread, and `collector` turns its ticks into batches.

Ticks come from a `source`: `compiled` runs them in `rbsample._core`, and `plain` in Python. `processes` says
whom to sample. It may import `native`, `operations`, `ruby`, `target` and `profile`.
"""

"""The profile as data, which samplers produce and formats and views consume.

`model` holds a profile and the batches that it grows by; the modules beside it define their parts. `io/`
reads and writes files, and `analysis/` selects, sums and compares. Nothing here knows a process, and the only
import from outside the package is `errors`.
"""

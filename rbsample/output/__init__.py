"""Where results go: files, rotation and uploads.

`plan` settles and checks the destinations, with `names`, `locks` and `cache`. `recorder` then takes the
sampler's batches to a `raw` file, `rendering` turns that into a format, and `files` or `upload` (which speaks
`pyroscope`) delivers it. `totals` sums a recording up, and `sources` finds the code that HTML shows.
The agent keeps its raw files in a `ring`. `incidents` and `metrics` watch the batches, through `present`.

May import `formats`, `target`, `profile` and `workers`. It never samples, and prints nothing itself.
"""

"""The object heap of Ruby 2.7 and later, read while the process runs.

`objspace` and `statistics` give GC.stat, and are cheap enough for the sampler. The other modules use NumPy,
which only they import. `division` says what the resident memory is. `reading` goes once through the live
objects that `pages` yields: it counts them, finds their `references` and the `roots`, and has `ownership`
charge malloc's chunks to them by their `claims`. `census` and `retainers` make their answers from that.

They may import `ruby`, `target`, `profile` and `rubystructs`.
"""

"""The object heap of Ruby 2.7 and later, read while the process runs.

`objspace` and `statistics` give GC.stat, and are cheap enough for the sampler. The other modules walk the
whole heap with NumPy, which only they import: `pages` yields the live objects, `census` counts them by class,
and `retainers` searches the `graph` of their `references` from the `roots`.

They may import `ruby`, `target`, `profile` and `rubystructs`.
"""

"""For whom the time was spent, and on what.

`tagging` joins a recording's spans to its samples, `activity` tells Ruby from database, I/O, GVL and GC, and
`totals` sums both by instance and by name, and `spec_files` by file. `dependencies` ranks queries and calls.
"""

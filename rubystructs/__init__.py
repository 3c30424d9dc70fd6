"""The offsets and constants of Ruby's internal structs, as generated data.

`wanted` lists the fields that rbsample reads, and `macros` holds what debug info can't tell. From those,
`dwarf` derives a `layout.Layout`. `generate` saves one in `layouts/`, and `catalog` loads it again.

It knows no process, and imports nothing of `rbsample`.
"""

"""The offsets and constants of Ruby's internal structs, as generated data.

`wanted` and `heap` list the fields that rbsample reads, `features` says what each is needed for, and `macros`
holds what debug info can't tell. `dwarf` reads a build's `structs`, from which `derive` picks a
`layout.Layout`. `generate` saves one in `layouts/`, and `catalog` loads it again.

It knows no process, and imports nothing of `rbsample`.
"""

"""What a terminal shows: `summary` while `record` runs, and `top/` on the whole screen.

Both draw lines of styled text with `paint` and `columns`; `panel`, `screen`, `keys` and `signals` deal with
the terminal itself. It is handed batches, imports only `formats` and `profile`, and knows no process.
"""

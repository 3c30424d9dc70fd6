"""Writes a profile in each output format.

`registry` lists the formats, and `wording` has the phrases that they share. `text/` is for people to read,
`exchange/` for other tools, and `viewer/` draws flamegraphs and the HTML report. A writer gets a profile and
options, and may import only `profile`: it knows no process and opens no file.
"""

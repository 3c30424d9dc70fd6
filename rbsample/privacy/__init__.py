"""What of a target's text may be shown: only what is known to be the program's own.

`paths`, `command_line` and `sql` each reduce one kind of text to that. `source` and `secrets` mask what looks
like a secret in code and in values, which are shown for their content. All work on text, and know no process.
"""

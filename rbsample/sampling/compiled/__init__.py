"""The Python side of `rbsample._core`, which copies and unwinds, and reports only what has changed.

`source` decodes the core's records, with the help of `codes` and `watches`. `delegate` answers its questions.
"""

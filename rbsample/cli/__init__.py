"""The command line: parses flags, wires the other packages together, and prints.

`main` is the entry point, and each subcommand has a module of its name. They share `options` and `values`
(flags), `session` (a live target), `relay` and `guardian` (wrapping a COMMAND),
`reading` (input files) and `messages`.

May import every package but `api`. Imports that are slow stay inside functions, so that `--help` is quick.
"""

"""The Ruby VM in a target's memory: finding it, and reading its threads and stacks."""

"""The Ruby VM in a target's memory.

`attach` finds it and gives a `vm.Vm`. `objects` reads values, classes and code; `threads` reads fibers, locks
and tags; `stack` copies and unwinds stacks; `locals` reads a frame's variables; `gc` and `heap` read the
collector's state and its pages. It may import `target`, `rubystructs` and `profile`.
"""

"""The Rubies of a whole machine.

`scanner` tells them from other processes, a `selector` chooses among them, and `finder` attaches to the
chosen as they come and go. `identity` says what each is, and `survey` how each is doing.
"""

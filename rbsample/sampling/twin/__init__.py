"""The tick in plain Python: the readable statement of what `rbsample/_core` does, and its stand-in.

The part that copies and unwinds a stack is in `rbsample.ruby.stack`.
"""

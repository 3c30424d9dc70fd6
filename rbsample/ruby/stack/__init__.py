"""From a thread's memory to the frames of its backtrace.

`reader` is the plain way to read one stack, with the help of `copy`, `iseq_copy` and `call_sites`.
`offsets` is all that it and the compiled core know of a Ruby. `names` gives meaning to what either finds.
"""

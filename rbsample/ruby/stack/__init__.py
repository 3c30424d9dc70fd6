"""From a thread's memory to the frames of its backtrace.

`copy`, `code_cache`, `unwinder` and `call_sites` are the Python twins of the C files of the same jobs in
`rbsample/_core`, and know only `offsets`. `names` gives meaning to what either of the two finds.
"""

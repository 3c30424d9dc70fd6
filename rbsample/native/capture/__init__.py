"""Copies a thread's registers and C stack, on the sampling thread, without stopping the process.

`hook` chooses the way: /proc for a `blocked` thread, and for a running one a `switch_event` or a
`timer_event` from the `event_pool`. Of the rest of `native`, it may import only `markers`.
"""

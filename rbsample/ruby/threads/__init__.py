"""What hangs on a thread besides its stack: its fibers, its tags, the lock that it awaits and its OS id.

`lists` walks the VM's lists of them. These modules read through `objects`, and take no samples.
"""

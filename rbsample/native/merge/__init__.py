"""Makes one stack of a Ruby stack and a C stack.

`segments` divides the Ruby stack at each call of rb_vm_exec, and `interpreter` finds those calls on the C
stack. `pairing` checks that the segments belong together, and `frames` interleaves them. This package may
import the rest of `native`, but for `sampler` and `mixed_sample`.
"""

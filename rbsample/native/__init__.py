"""Native frames: a thread's C stack, merged with its Ruby stack.

`sampler` is the way in. At a tick it has `capture` copy the C stack, and gives a `mixed_sample`. Later, on
another thread, `unwind` turns that copy into frames, `merge` interleaves them with Ruby's, and `symbolize`
names them. `regions` knows which binary holds an address, and `markers` stand for frames that are missing.

This package may import `ruby`, `target` and `profile`.
"""

"""Which request, job, test or query a thread is working on, and what it waits for.

`frameworks/` has one recogniser a framework. `finder` applies them to one stack, for a snapshot, and
`tracker` follows their instances from tick to tick. It may import `ruby`, `target` and `profile`.
"""

"""Which request, job, test or query a thread is working on, and what it waits for.

`frameworks/` has one recogniser a framework, and `clients/` those of queries and outbound calls. `finder`
applies them to one stack, for a snapshot, and `tracker` follows their instances from tick to tick. `requests`
names a request with the words of `vocabulary`.
It may import `ruby`, `target`, `privacy` and `profile`.
"""

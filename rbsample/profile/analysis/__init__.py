"""Works out answers from a profile.

`selection` filters samples and `rewriting/` reshapes their stacks. `weights`, `tables` and `calltree` sum
them by stack, method and call path, and `operations/` by request, job or test. `merging` joins profiles and
`diff/` compares two. `names` and `origins` describe frames. It imports the model, and never `io/`.
"""

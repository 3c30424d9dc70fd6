"""Works out answers from a profile.

`selection` filters samples and `rewriting` reshapes their stacks. `weights`, `tables` and `calltree` sum them
by stack, method and call path; `activity` and `operations` by what threads did, and for whom. `merging` joins
profiles and `comparison` compares two. It imports the model, and never `io/`.
"""

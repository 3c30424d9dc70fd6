"""What keeps objects alive, whether they were read from a process or from a dump.

A `graph` is walked from its roots by `search`. `paths` names the ways that it took, and `dominators` says
what would be freed with each object. `retainers` and `reachable` total the two, all with NumPy.
`classes` counts by class. `holders` and `verdict` compare two censuses.
"""

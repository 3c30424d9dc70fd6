"""The flight recorder: notices trouble in a recording's batches, and saves the time around it.

Each rule in `rules` turns batches into `incident`s. `watcher` joins those of one process, takes a snapshot
and limits their rate, and `report` writes each into the `folder`.
"""

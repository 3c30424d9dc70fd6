"""Estimates where objects are allocated, from the samples that were taken while the collector swept.

Ruby sweeps lazily: whichever allocation finds no free slot sweeps a few pages first. So the time that a stack
spends sweeping is in proportion to the objects that it allocates. Marking is no such guide, since it comes in
a few long pauses that large buffers bring on too.
"""

from array import array

from rbsample.profile.analysis.runs import kept
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import EMPTY_STACK, Stacks

ESTIMATED_ALLOCATIONS = Frame("(estimated allocations)", kind=Kind.GROUP)  # the root of every stack

_SWEEPING = "(garbage collection: sweeping)"
# These sweep the whole heap because they were told to.
_COLLECTS = ("GC.", "GC#", "ObjectSpace.", "ObjectSpace#")


class AllocationSites:
    """Examines each stack of a profile that may be growing only once."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._sites = array("I", [EMPTY_STACK])  # by stack: the part of it that allocated, if it is sweeping

    def select(self, runs: Runs) -> Runs:
        """Those that were sweeping for an allocation, without the collector's frames."""
        stacks, sites = self._stacks, self._sites
        done = len(sites)
        for parent, leaf in zip(stacks.parents[done:], stacks.leaves[done:], strict=True):
            is_site = stacks.frames[leaf].name == _SWEEPING and not self._collects(parent)
            sites.append(parent if is_site else sites[parent])
        runs = kept(runs, [sites[stack] != EMPTY_STACK for stack in runs.stacks])
        runs.stacks[:] = array("I", [sites[stack] for stack in runs.stacks])
        return runs

    def _collects(self, stack: int) -> bool:
        return self._stacks.frames[self._stacks.leaves[stack]].name.startswith(_COLLECTS)
